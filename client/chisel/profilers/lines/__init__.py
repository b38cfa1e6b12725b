"""The log of Python lines that chisel_probes/lines writes beside any profiler's trace."""
