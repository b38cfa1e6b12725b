"""A measured search for a faster kernel. Proposers suggest, and only `bench` decides."""
