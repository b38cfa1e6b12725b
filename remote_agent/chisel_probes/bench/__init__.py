"""The harness of `verify` and `bench`. It runs in the user's Python, with PyTorch.

A judge, which imports none of the user's files, forks a worker for each of reference, candidate and
baseline. It calls them in turn on fresh inputs, and compares every call's output.
"""
