"""Diagnoses a program from its trace: when the GPU was idle, and why."""
