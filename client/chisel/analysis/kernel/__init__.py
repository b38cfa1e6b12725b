"""Diagnoses one kernel from its hardware counters."""
