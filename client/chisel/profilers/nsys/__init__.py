"""Nsight Systems: the steps that run it, and the reader of its SQLite export."""
