"""As much of PyTorch as chisel's hook touches. Its profiler records one kernel for each call of `launch`."""

import itertools
import json
import os
import threading
import time
from types import SimpleNamespace

__version__ = "2.11.0"
_queued, _links, _recording = [], itertools.count(1), []


def launch(name):
    while _queued:
        _queued.pop()()
    for events in _recording:
        event = {
            "ph": "X",
            "pid": os.getpid(),
            "tid": threading.get_native_id(),
            "ts": time.time_ns() // 1000,
            "dur": 1,
        }
        event["args"] = {"correlation": next(_links)}
        events += [{**event, "cat": kind, "name": name} for kind in ("cpu_op", "cuda_runtime", "kernel")]


class _Result:
    def __init__(self, events):
        self._unsaved = [events]

    def save(self, path):
        with open(path, "w") as file:
            json.dump({"traceEvents": self._unsaved.pop()}, file)


def _enable():
    assert not _recording, "Profiler is already enabled on this thread"
    _recording.append([])


class _Profile:
    def __init__(self, **options):
        self.kineto_results = None

    def __enter__(self):
        autograd.profiler._prepare_profiler()
        autograd.profiler._enable_profiler()
        return self

    def __exit__(self, *error):
        self.kineto_results = autograd.profiler._disable_profiler()


backends = SimpleNamespace(cuda=SimpleNamespace(is_built=lambda: True))
cuda = SimpleNamespace(
    _lazy_call=_queued.append, is_initialized=lambda: False, nvtx=SimpleNamespace(range_push=str, range_pop=str)
)
autograd = SimpleNamespace(
    _enable_record_function=lambda enabled: _recording.clear(),
    profiler=SimpleNamespace(
        profile=_Profile,
        _prepare_profiler=lambda: None,
        _enable_profiler=_enable,
        _disable_profiler=lambda: _Result(_recording.pop()),
    ),
)
