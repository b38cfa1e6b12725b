"""On PYTHONPATH under nsys: saves the trace of a process that leaves through os._exit.

nsys writes a process's kernels when its exit handlers run. Workers that multiprocessing forks
skip those handlers, and their kernels would be missing without a word. It also hooks Triton's autotuner, and
follows the program's lines, under rocprofv3 too. In a start with no profiler, it times the steps.
"""

import os
import sys

_real_exit = os._exit


def _flush_and_exit(status: int) -> None:
    try:
        import ctypes

        # RTLD_NOLOAD: only a process that already uses CUDA. nsys flushes on this call.
        ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD).cuProfilerStop()
    finally:
        _real_exit(status)


def _follow_lines() -> None:
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    try:
        name = "chisel_probes.untraced" if "CHISEL_UNTRACED" in os.environ else "chisel_probes.lines"
        __import__(name, fromlist=["install"]).install()
    except (ImportError, SyntaxError):  # a Python that is too old, or that was built without ctypes
        pass
    finally:
        del sys.path[0]


def _step_aside() -> None:
    """Leave sys.path as it would have been, and run the sitecustomize that this one hides."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != folder]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = this


if __name__ == "sitecustomize":
    setattr(os, "_exit", _flush_and_exit)  # noqa: B010
    __import__("chisel_autotune").install()
    _follow_lines()
    _step_aside()
