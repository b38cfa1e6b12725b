"""On PYTHONPATH under --torch, --memory, `try` and `new --module`: has their hook set up once torch is imported."""

import os
import sys

if __name__ == "sitecustomize":
    _folder = os.path.dirname(__file__)
    _path = [entry for entry in sys.path if entry != _folder]
    sys.path.insert(0, os.path.dirname(os.path.dirname(_folder)))
    if "CHISEL_MEMORY_FOLDER" in os.environ:
        from chisel_probes.memory.in_torch import install
    elif "CHISEL_TRIAL" in os.environ:
        from chisel_probes.trial.stopwatch import install
    elif "CHISEL_CAPTURE" in os.environ:
        from chisel_probes.capture.watch import install
    else:
        from chisel_probes import lines
        from chisel_probes.torch_trace import install

        lines.install()
    sys.path[:] = _path
    install()
    # Run the sitecustomize that this one hides.
    _this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ModuleNotFoundError as _error:
        sys.modules["sitecustomize"] = _this
        if _error.name != "sitecustomize":
            raise
