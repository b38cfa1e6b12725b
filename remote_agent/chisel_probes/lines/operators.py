"""Has PyTorch name its operators and their shapes in nsys's trace, for one step near the start.

Doing that throughout would double a step that waits for its host. The diagnosis leaves that one step out.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import sys
import time
from typing import Any, NamedTuple

from chisel_probes.lines import functions
from chisel_probes.torch_import import before

RANGE = "chisel: a step with operators"  # chisel/model/timeline.py knows this name too
_LONGEST_S = 10.0  # the step's end may never come again


class _Sample(NamedTuple):
    role: str
    site: int
    began: float
    profiler: Any
    marker: int


class Sampler:
    """It records the second training step, and the second call of a model without gradients."""

    def __init__(self, torch: Any) -> None:
        self._torch, self._owner = torch, (os.getpid(), _thread.get_ident())
        self._waiting = {functions.OPTIMIZER, functions.FORWARD}
        self._open: _Sample | None = None
        for name in ("_prepare_profiler", "_enable_profiler"):  # a thread can have only one profiler
            before(torch.autograd.profiler, name, self.close)

    def on_return(self, role: str, site: int) -> None:
        """An optimizer's step or an outermost module has returned to this site."""
        if self._open:
            if self._open[:2] == (role, site):  # within a library, one site also fetches the batches
                self.close()
        elif role in self._waiting and not (role == functions.FORWARD and self._torch.is_grad_enabled()):
            self._waiting.remove(role)
            # After a kernel has crashed, the program's own next call must be the one that raises.
            with contextlib.suppress(RuntimeError):
                if self._may_wait() and self._is_welcome():
                    profiler = self._torch.autograd.profiler.emit_nvtx(record_shapes=True).__enter__()
                    marker = self._torch.cuda.nvtx.range_start(RANGE)
                    self._open = _Sample(role, site, time.monotonic(), profiler, marker)

    def _may_wait(self) -> bool:
        """emit_nvtx belongs to one thread, and waits for the GPU as it starts and ends."""
        cuda = self._torch.cuda
        is_owner = (os.getpid(), _thread.get_ident()) == self._owner
        return bool(is_owner and cuda.is_initialized() and not cuda.is_current_stream_capturing())

    def _is_welcome(self) -> bool:
        """Compiled kernels have telling names. A range of the program's own must not outlast a profile."""
        counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
        is_profiled = self._torch.autograd._profiler_enabled() or functions.user_calls_the_profiler()
        return not (counters.get("frames") or is_profiled)

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):
            if self._open and self._may_wait():
                sample, self._open = self._open, None
                sample.profiler.__exit__(None, None, None)
                self._torch.cuda.nvtx.range_end(sample.marker)

    def close_if_late(self) -> None:
        if self._open and time.monotonic() > self._open.began + _LONGEST_S:
            self.close()
