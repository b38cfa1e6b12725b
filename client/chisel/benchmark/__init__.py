"""The laptop's side of `verify` and `bench`: the order for the harness, its verdict, and a candidate's history."""
