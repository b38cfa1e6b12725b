"""The laptop's side of `verify` and `bench`: the harness's spec, its verdict, and a candidate's history."""
