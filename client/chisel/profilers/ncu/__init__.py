"""Nsight Compute: the steps that run it, and the readers of its CSV pages and its report file."""
