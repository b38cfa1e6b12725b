"""The two ways in which Python reports calls and lines: sys.monitoring from 3.12 on, and sys.settrace before that."""

from __future__ import annotations

import _thread
import ctypes
import sys
from types import CodeType, FrameType
from typing import Any

from chisel_probes.lines import functions
from chisel_probes.lines.recorder import Recorder

_FREE_TOOLS = (3, 4)  # the other ids are meant for debuggers, coverage, profilers and optimizers
_MOST_OTHER_CALLS, _MOST_AFTER_A_PAUSE = 20_000, 2000


class Monitoring:
    """Follows every thread. Code that is not followed reports its first call, and then costs nothing."""

    def __init__(self, recorder: Recorder) -> None:
        self._api = api = sys.monitoring  # type: ignore[attr-defined]
        self._tool = tool = next((tool for tool in _FREE_TOOLS if api.get_tool(tool) is None), None)
        if tool is None:
            return
        events, instrumented = api.events, set()

        def on_start(code: CodeType, offset: int) -> object:
            if id(code) not in instrumented:
                if not (function := recorder.function(code)):
                    return api.DISABLE
                instrumented.add(id(code))
                ends = events.PY_RETURN | events.PY_YIELD | events.PY_RESUME
                api.set_local_events(tool, code, ends | events.LINE if function.has_lines else ends)
            if not recorder.is_on:
                return api.DISABLE
            recorder.enter(code, sys._getframe(1))
            return None

        def on_line(code: CodeType, number: int) -> object:
            if not recorder.is_on:
                return api.DISABLE
            if not recorder.line(code, number):
                recorder.locate(sys._getframe(1))
            return None

        def on_return(code: CodeType, offset: int, value: object) -> object:
            if not recorder.is_on:
                return api.DISABLE
            recorder.leave(code)
            return None

        def on_unwind(code: CodeType, offset: int, error: object) -> None:
            if recorder.is_on and id(code) in instrumented:
                recorder.leave(code)

        api.use_tool_id(tool, "chisel")
        self._callbacks = (
            (events.PY_START, on_start),
            (events.PY_RESUME, on_start),
            (events.LINE, on_line),
            (events.PY_RETURN, on_return),
            (events.PY_YIELD, on_return),
            (events.PY_UNWIND, on_unwind),
        )
        for event, callback in self._callbacks:
            api.register_callback(tool, event, callback)
        api.set_events(tool, events.PY_START | events.PY_UNWIND)

    def start(self) -> None:
        self._api.restart_events()

    def stop(self, for_good: bool) -> bool:
        """In a pause, each event turns itself off when it next occurs. At exit, none may outlive our modules."""
        if for_good and self._tool is not None:
            self._api.set_events(self._tool, 0)
            for event, _ in self._callbacks:
                self._api.register_callback(self._tool, event, None)
        return True


class Tracing:
    """Follows the main thread. Every call costs something, so this pauses where none is followed, as in an import."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._main = recorder, _thread.get_ident()
        self._calls_left = _MOST_OTHER_CALLS
        names, users_path = functions.NAMES, functions.users_path

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            code = frame.f_code
            if (code.co_name in names or users_path(code.co_filename)) and recorder.function(code):
                self._calls_left = _MOST_OTHER_CALLS
                frame.f_trace_lines = recorder.enter(code, frame)
                return on_event
            self._calls_left -= 1
            if not self._calls_left:
                recorder.pause()
            return None

        def on_event(frame: FrameType, event: str, argument: object) -> Any:
            if event == "line":
                self._calls_left = _MOST_OTHER_CALLS
                if not recorder.line(frame.f_code, frame.f_lineno):
                    recorder.locate(frame)
            elif event == "return":
                recorder.leave(frame.f_code)
            return on_event

        self._on_call, self._on_event = on_call, on_event

    def start(self) -> None:
        if _thread.get_ident() == self._main:
            bool(self)
        else:
            # Only the main thread can set its own trace function, so this has it call bool(self) at its next step.
            ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, ctypes.py_object(self))

    def __bool__(self) -> bool:
        """Starts tracing, unless a debugger or a coverage tool does. False tells Python that the call succeeded."""
        if self._recorder.is_on and sys.gettrace() is None:
            for frame in self._recorder.followed(sys._getframe()):
                function = self._recorder.function(frame.f_code)
                frame.f_trace, frame.f_trace_lines = self._on_event, bool(function and function.has_lines)
            self._recorder.locate(sys._getframe())
            self._calls_left = _MOST_AFTER_A_PAUSE
            sys.settrace(self._on_call if self._recorder.is_on else None)
        return False

    def stop(self, for_good: bool) -> bool:
        """Python removes a trace function in which an exception occurs, as Ctrl-C's may. A debugger replaces it."""
        if is_ours := sys.gettrace() is self._on_call:
            sys.settrace(None)
        return is_ours
