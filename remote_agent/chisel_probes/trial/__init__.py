"""Runs inside each start of the program under `chisel try`: it times the steps, samples the results, and ends it."""
