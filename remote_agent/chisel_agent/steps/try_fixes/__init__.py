"""The search of `chisel try`. It runs on the target, so that a detached run needs no laptop."""
