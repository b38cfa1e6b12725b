"""PyTorch's profiler: the step that runs it, and the reader of its traces."""
