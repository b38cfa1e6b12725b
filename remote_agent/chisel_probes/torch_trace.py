"""Runs PyTorch's profiler inside an unedited program, and saves a trace for each process that uses the GPU.

chisel_agent/steps/trace_torch.py steers it through files in $CHISEL_TORCH_CONTROL. Processes trace while
`wanted` exists, and hold a shared lock on `tracing` until they hold one on `saving`.
"""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import functools
import os
import signal
import sys
import threading
import time
from typing import IO, Any, Callable

from chisel_probes.torch_files import TraceFile
from chisel_probes.torch_import import after_import, before

# PyTorch's profiler must start and stop on one thread. A signal is the way into the main one.
_WAKE = signal.SIGRTMAX - 3 if sys.platform == "linux" else signal.SIGUSR2
_POLL_S = 0.05
_MAIN_THREAD_PATIENCE_S = 5.0


class Tracer:
    def __init__(self, control: str, folder: str) -> None:
        self._control, self._folder = control, folder
        self._torch: Any = None
        self._profiler: Any = None
        self._file: TraceFile | None = None
        self._lock: IO[str] | None = None
        self._may_start = False
        self._is_busy = False
        self._is_theirs = False  # the program has used the profiler itself
        self._keeps_theirs = False
        self._all_threads = False
        self._ranges: dict[int, list[Any]] = {}

    def attach(self, torch: Any) -> None:
        self._torch = torch
        self._watch_their_profiler(torch.autograd.profiler)
        self._record_ranges(torch.cuda.nvtx)
        os.register_at_fork(after_in_child=self._forget)
        if torch.backends.cuda.is_built():
            # Starting sooner would initialise CUDA, which no forked worker could then use.
            torch.cuda._lazy_call(self._begin)
        else:
            self._begin()

    def _begin(self) -> None:
        self._may_start = True
        # Only where it is needed: recording every thread has crashed PyTorch as it stops.
        self._all_threads = threading.current_thread() is not threading.main_thread()
        atexit.register(self.finish)
        before(os, "_exit", self.finish)
        self._settle()
        threading.Thread(target=self._poll, name="chisel", daemon=True).start()

    def _forget(self) -> None:
        """A fork of a process that uses the GPU cannot use it too, and would only pile up events."""
        if self._profiler:
            self._torch.autograd._enable_record_function(False)
            if signal.getsignal(signal.SIGTERM) == self._terminate:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._profiler, self._may_start = None, False

    def _path(self, name: str) -> str:
        return os.path.join(self._control, name)

    def _is_due(self) -> bool:
        """Whether to start or to stop."""
        wanted = not self._is_theirs and os.path.exists(self._path("wanted"))
        return not wanted if self._profiler else wanted and self._may_start

    def _poll(self) -> None:
        while self._profiler or self._may_start:
            time.sleep(_POLL_S)
            if self._is_due() and not self._is_busy and signal.getsignal(_WAKE) == self.step:
                signal.pthread_kill(threading.main_thread().ident or 0, _WAKE)

    def _settle(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self.step()
        elif self._is_due() and signal.getsignal(_WAKE) == self.step:
            signal.pthread_kill(threading.main_thread().ident or 0, _WAKE)
            deadline = time.monotonic() + _MAIN_THREAD_PATIENCE_S
            while self._is_busy or (self._is_due() and time.monotonic() < deadline):
                time.sleep(0.001)

    def step(self, *_: object) -> None:
        if self._is_due() and not self._is_capturing():
            self._guarded(self._stop if self._profiler else self._start)

    def finish(self) -> None:
        self._may_start = False
        if self._profiler and threading.current_thread() is threading.main_thread():
            self._guarded(self._stop)

    def _terminate(self, number: int, _: object) -> None:
        """The way that multiprocessing.Pool and torchrun end their workers."""
        if self._is_busy:
            threading.Timer(_POLL_S, os.kill, (os.getpid(), number)).start()
            return
        self.finish()
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    def _is_capturing(self) -> bool:
        """Waiting for the GPU would break the capture of a graph."""
        cuda = self._torch.cuda
        try:
            return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())
        except RuntimeError:
            return False

    def _guarded(self, action: Callable[[], None]) -> None:
        if self._is_busy:
            return
        self._is_busy = True
        try:
            action()
        except Exception as error:  # it would surface at some line of the user's
            self._profiler = self._lock = None
            print(f"chisel: PyTorch's profiler failed: {type(error).__name__}: {error}", file=sys.stderr)
        finally:
            self._is_busy = False

    def _hold(self, name: str) -> None:
        lock = open(self._path(name), "a+")  # noqa: SIM115
        fcntl.lockf(lock, fcntl.LOCK_SH)
        earlier, self._lock = self._lock, lock
        if earlier:
            earlier.close()

    def _start(self) -> None:
        torch, self._may_start = self._torch, False
        # torch.profiler.profile wraps this class, and takes seconds to import the compiler.
        options: dict[str, Any] = {"use_kineto": True, "record_shapes": True}
        if torch.backends.cuda.is_built():
            options.update({"use_device": "cuda"} if torch.__version__ >= "2.4" else {"use_cuda": True})
        with contextlib.suppress(TypeError):  # an older PyTorch
            if self._all_threads:
                options["experimental_config"] = torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
        self._file = TraceFile(self._folder)
        self._profiler = torch.autograd.profiler.profile(**options).__enter__()
        self._hold("tracing")
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._terminate)

    def _stop(self) -> None:
        assert self._file
        for opened in reversed(self._ranges.pop(threading.get_ident(), [])):
            if opened:
                opened.__exit__(None, None, None)
        with contextlib.suppress(RuntimeError):  # a kernel has crashed, and what ran before is still worth having
            if self._torch.cuda.is_initialized():
                self._torch.cuda.synchronize()
        self._hold("saving")
        profiler, self._profiler = self._profiler, None
        profiler.use_device, profiler.use_cuda = None, False  # or it would synchronize again
        profiler.__exit__(None, None, None)
        reason = "own_profiler" if self._is_theirs else "too_long" if os.path.exists(self._path("too_long")) else None
        self._file.write(profiler.kineto_results.save, reason)
        if self._lock:
            self._lock.close()

    def _watch_their_profiler(self, module: Any) -> None:
        """A process can have only one profiler. Ours stops when the program starts its own, whose trace is kept too."""
        disable = module._disable_profiler

        def make_way(records: bool) -> None:
            if self._is_busy and threading.current_thread() is threading.main_thread():
                return  # it is ours
            self._is_theirs, self._may_start = True, False
            self._settle()
            self._keeps_theirs |= records

        def disable_and_keep() -> Any:
            result, keeps, self._keeps_theirs = disable(), self._keeps_theirs, False
            if not (keeps and os.path.exists(self._path("wanted"))):
                return result
            open(self._path("tracing"), "a").close()  # starts the clock of --duration
            return TraceFile(self._folder).share(result, "own_profiler")

        before(module, "_prepare_profiler", functools.partial(make_way, True))
        before(module, "_enable_profiler", functools.partial(make_way, False))  # alone, for emit_nvtx
        module._disable_profiler = disable_and_keep

    def _record_ranges(self, nvtx: Any) -> None:
        """PyTorch's profiler does not see NVTX or ROCTx ranges."""
        push = nvtx.range_push

        def range_push(msg: str) -> Any:
            opened = self._profiler and self._torch.autograd.profiler.record_function(msg).__enter__()
            self._ranges.setdefault(threading.get_ident(), []).append(opened)
            return push(msg)

        def close() -> None:
            stack = self._ranges.get(threading.get_ident())
            if stack and (opened := stack.pop()) and self._profiler:
                opened.__exit__(None, None, None)

        nvtx.range_push = range_push
        before(nvtx, "range_pop", close)


def install() -> None:
    control, folder = os.environ.get("CHISEL_TORCH_CONTROL"), os.environ.get("CHISEL_TORCH_TRACES")
    if control and folder:
        tracer = Tracer(control, folder)
        signal.signal(_WAKE, tracer.step)
        after_import(tracer.attach, "PyTorch's profiler")
