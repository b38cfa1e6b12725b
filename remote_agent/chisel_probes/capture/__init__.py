"""Runs inside a program under `chisel new --module`: it writes down one call of a module as PyTorch source."""
