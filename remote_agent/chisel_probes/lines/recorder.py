"""Keeps each thread's place among the followed functions, and logs every change of it.

Code that is too quick to be launching anything would only be slowed down, so there the recorder pauses.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import itertools
import os
import sys
import time
from types import CodeType, FrameType
from typing import Any, Callable, NamedTuple, Protocol

from chisel_probes.lines import backward, dynamo, functions, operators
from chisel_probes.lines.functions import Function
from chisel_probes.lines.log import LINE_BITS, NOWHERE, PAUSED, Log, now_ns
from chisel_probes.torch_import import after_import

_RESUMABLE = 0x20 | 0x80 | 0x200  # the flags of generators and coroutines
_BATCH = 2000  # events
_DENSE_NS = 1000  # between events, on average; one launch takes several times as long
_FLUSH_NS = 100_000_000  # a process that is killed loses about this much
_NEW_CALLS = 300  # in a batch; so many come from a recursion
_MOST_EVENTS, _MOST_CALLS = 2_000_000, 100_000
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.08
_CALM_NS = 20_000_000  # after this long without a pause, the next one is short again


class Hook(Protocol):
    def start(self) -> None:
        """Starts events, and starts them again after a pause. That happens on a thread of ours."""

    def stop(self, for_good: bool) -> bool:
        """Returns False if events had stopped coming already."""


class Call(NamedTuple):
    """A function, as called from one site."""

    base: int  # a line's number is added to this to make a site
    code: CodeType | None
    caller: Any  # a Call
    called_at: int
    has_lines: bool = False
    role: str | None = None  # for a library's function or a module's forward method, its name
    is_within_a_step: bool = False  # it or a caller is a module, an optimizer or a loader


_OUTSIDE = Call(NOWHERE, None, None, NOWHERE)


class Thread:
    __slots__ = ("call", "events", "node", "passes", "site")

    def __init__(self) -> None:
        self.call, self.site, self.node = _OUTSIDE, NOWHERE, -1
        self.events: list[int] = []  # times and sites, in turn
        self.passes = backward.Passes()


class Recorder:
    """A hook calls `enter`, `line` and `leave`. They run for every event, so they do as little as they can."""

    def __init__(self, log: Log, hook: Callable[[Recorder], Hook]) -> None:
        self._log, self._lock, self._numbers = log, _thread.allocate_lock(), itertools.count(1)
        self._functions: dict[int, tuple[CodeType, Function | None]] = {}  # by id, since hashing code is slow
        self._calls: dict[tuple[int, int], Call] = {}
        self._new_calls: list[tuple[object, ...]] = []
        self._threads: dict[int, Thread] = {}  # by the system's id
        self._known: dict[int, Thread] = {}  # by Python's id: those whose place is known since the last pause
        self._backward: dict[int, list[int]] = {}  # events of the nodes' hooks, by the thread that ran them
        self._next_node: Callable[[], int] | None = None
        self._sampler: operators.Sampler | None = None
        self._written, self._due_ns = 0, now_ns() + _FLUSH_NS
        self._pause_s, self._resumed_ns = _SHORTEST_PAUSE_S, 0
        self.is_on = self._has_ended = False
        self._main = _thread.get_ident()
        self._hook = hook(self)

    def start(self, delay_s: float) -> None:
        atexit.register(self.end, "exit")
        # A fork is mostly a loader's worker, and nsys does not promise that calls into it are safe there.
        os.register_at_fork(after_in_child=self.end)
        after_import(self._meet, "following Python lines")
        if delay_s:
            _thread.start_new_thread(self._resume, (delay_s,))
        else:
            self._resume(0)

    def _meet(self, torch: Any) -> None:
        try:
            dynamo.hide_probe(torch)
        except AttributeError:
            self.end("unknown_torch")
        # From PyTorch 2.1 on, this gives the number of the calling thread's next autograd node.
        self._next_node = getattr(getattr(torch, "autograd", None), "_get_sequence_nr", None)
        if os.environ.get("CHISEL_OPERATORS") and not self._has_ended:
            with contextlib.suppress(AttributeError):  # this PyTorch keeps its profiler elsewhere
                self._sampler = operators.Sampler(torch)

    def function(self, code: CodeType) -> Function | None:
        if code.co_name not in functions.NAMES and not functions.users_path(code.co_filename):
            return None
        if (known := self._functions.get(id(code))) is None:
            known = self._functions[id(code)] = code, functions.describe(code)
        return known[1]

    def enter(self, code: CodeType, frame: FrameType) -> bool:
        """Returns whether the function's lines are wanted."""
        if (thread := self._known.get(_thread.get_ident())) is None:
            thread = self.locate(frame.f_back)
        call = thread.call = self._calls.get((thread.site, id(code))) or self._new_call(thread, code)
        if not call.has_lines:
            self._move(thread, call.base)
        elif code.co_flags & _RESUMABLE:  # any other function reports its first line next
            self._move(thread, call.base + (frame.f_lineno or 0))
        if call.role == functions.COMPILER and self._sampler:
            self._sampler.close()
        elif call.role == functions.BACKWARD:
            # Without hooks, the pass belongs to the line that starts it.
            with contextlib.suppress(AttributeError, KeyError):
                thread.passes.begin(call.called_at, frame.f_locals["tensors"], self._log_node)
        return call.has_lines

    def line(self, code: CodeType, number: int) -> bool:
        """Returns False if the thread's place is not known, and the hook has to call `locate`."""
        thread = self._known.get(_thread.get_ident())
        if thread is None or thread.call.code is not code:
            return False
        self._move(thread, thread.call.base + number)
        return True

    def leave(self, code: CodeType) -> None:
        if (thread := self._known.get(_thread.get_ident())) is None:
            return
        call = thread.call
        if call.code is not code:  # an event was missed, so the next one has to look at the stack
            self._lose(_thread.get_ident())
            return
        if call.role == functions.BACKWARD:
            self._end_pass(thread)
        thread.call = call.caller
        self._move(thread, call.called_at)
        if self._sampler and call.role and not call.caller.is_within_a_step:
            self._sampler.on_return(call.role, call.called_at)
        if call.caller is _OUTSIDE and _thread.get_ident() != self._main:
            self._known.pop(_thread.get_ident(), None)  # Python gives the id of a thread that has ended to the next

    def locate(self, frame: FrameType | None) -> Thread:
        """Finds this thread's place from its stack."""
        thread = self._known[_thread.get_ident()] = self._threads.setdefault(_thread.get_native_id(), Thread())
        thread.call, thread.site = _OUTSIDE, NOWHERE
        for one in reversed(self.followed(frame)):
            thread.call = self._calls.get((thread.site, id(one.f_code))) or self._new_call(thread, one.f_code)
            thread.site = thread.call.base + ((one.f_lineno or 0) if thread.call.has_lines else 0)
        site, thread.site = thread.site, NOWHERE
        self._move(thread, site)
        return thread

    def followed(self, frame: FrameType | None) -> list[FrameType]:
        """Returns the frames of followed functions, from this one outwards."""
        found = []
        while frame:
            if self.function(frame.f_code):
                found.append(frame)
            frame = frame.f_back
        return found

    def _new_call(self, thread: Thread, code: CodeType) -> Call:
        function, number = self.function(code), next(self._numbers)
        assert function
        role = None if function.is_users else code.co_name
        if code.co_name == functions.FORWARD:  # an autograd function has one too
            role = code.co_name if code.co_varnames[:1] == ("self",) else None
        if role == functions.LOADER_WORKER:
            self.end()
        # Up to 3.10, Python writes a frame's variables back after each event, which can undo another thread's write.
        if sys.version_info < (3, 11) and function.is_users and functions.shares_variables(function.file):
            self.end("shared_variables")
        self._new_calls.append((number, thread.site, *function))
        is_within = thread.call.is_within_a_step or role in (functions.FORWARD, functions.OPTIMIZER, functions.LOADER)
        call = Call(number << LINE_BITS, code, thread.call, thread.site, function.has_lines, role, is_within)
        return self._calls.setdefault((thread.site, id(code)), call)

    def _move(self, thread: Thread, site: int) -> None:
        if self._next_node and (node := self._next_node()) != thread.node:
            thread.node = node
            thread.passes.made.append((node, thread.site))
        thread.site, events, time_ns = site, thread.events, now_ns()
        events.extend((time_ns, site))
        if len(events) >= 2 * _BATCH or time_ns > self._due_ns:
            is_dense = len(events) >= 2 * _BATCH and time_ns - events[0] < _BATCH * _DENSE_NS
            is_dense |= len(self._new_calls) > _NEW_CALLS
            self._flush({})
            if self._sampler and not thread.call.is_within_a_step:
                self._sampler.close_if_late()
            if is_dense:
                self.pause()

    def _log_node(self, site: int, gradients: object) -> None:
        self._backward.setdefault(_thread.get_native_id(), []).extend((now_ns(), site))

    def _end_pass(self, thread: Thread) -> None:
        if thread.passes.end():
            for events in list(self._backward.values()):
                events.extend((now_ns(), NOWHERE))

    def _lose(self, ident: int, was_followed: bool = True) -> None:
        """The reader takes a time of 0 for that of the event before."""
        if thread := self._known.pop(ident, None):
            self._end_pass(thread)
            thread.events.extend((now_ns() if was_followed else 0, PAUSED))

    def pause(self) -> None:
        if not self.is_on:
            return
        self._stop()
        is_calm = now_ns() - self._resumed_ns > _CALM_NS
        self._pause_s = _SHORTEST_PAUSE_S if is_calm else min(2 * self._pause_s, _LONGEST_PAUSE_S)
        with contextlib.suppress(RuntimeError):  # Python is shutting down, or may start no more threads
            _thread.start_new_thread(self._resume, (self._pause_s,))

    def _stop(self) -> bool:
        """Returns whether the program was followed up to now."""
        self.is_on = False
        was_followed = self._hook.stop(for_good=self._has_ended) or not self._known
        for ident in list(self._known):
            self._lose(ident, was_followed)
        return was_followed

    def _resume(self, after_s: float) -> None:
        time.sleep(after_s)
        if not self._has_ended:
            self.is_on, self._resumed_ns = True, now_ns()
            self._hook.start()

    def end(self, reason: str | None = None) -> None:
        """Stops for good. Without a reason, what is not yet written is dropped."""
        if not self._has_ended:
            self._has_ended = True
            if self._sampler:
                self._sampler.close()
            if not self._stop() and reason:
                reason = "replaced"
            if reason and (self._calls or reason != "exit"):
                self._flush({"ended": reason, **dynamo.notes()})

    def _flush(self, facts: dict[str, Any]) -> None:
        if (self._has_ended and not facts) or not self._lock.acquire(blocking=False):
            return
        try:
            self._due_ns = now_ns() + _FLUSH_NS
            every = [({"thread": number}, thread.events) for number, thread in list(self._threads.items())]
            every += [({"thread": number, "backward": True}, own) for number, own in list(self._backward.items())]
            streams = [(about, _take(events)) for about, events in every if events]
            self._written += sum(len(events) // 2 for _, events in streams)
            self._log.write({**facts, "calls": _take(self._new_calls)}, streams)
        except OSError as error:
            if error.errno is None:  # a TimeoutError from the program's own signal handler
                raise
            self.end()
        finally:
            self._lock.release()
        if self._written > _MOST_EVENTS or len(self._calls) > _MOST_CALLS:
            self.end("full")


def _take(items: list[Any]) -> list[Any]:
    """Empties a list, without losing what another thread adds meanwhile."""
    taken = items[:]
    del items[: len(taken)]
    return taken
