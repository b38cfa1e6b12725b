"""chisel's memory tracer: the steps that run it, and the reader of its recording."""
