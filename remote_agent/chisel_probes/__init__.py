"""Code that is loaded into the profiled process. Standard library only, Python 3.8 and later."""
