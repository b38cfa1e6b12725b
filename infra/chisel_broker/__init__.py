"""The service behind `chisel login`: it lends an operator's GPUs against credit."""
