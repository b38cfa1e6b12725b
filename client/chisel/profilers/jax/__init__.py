"""JAX's profiler, whose traces chisel reads but does not record."""
