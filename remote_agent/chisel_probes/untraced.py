"""Logs when steps pass in a program that runs with no profiler. chisel/profilers/lines/read.py reads the log.

It cannot know what a step is. So it logs all that might mark one and costs next to nothing, and the trace decides:
optimizers' steps, and the heads of loops. Before Python 3.12 those are too costly, so models' calls stand in for them.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import json
import linecache
import os
import re
import sys
import time
from types import CodeType
from typing import Any, Callable

from chisel_probes.lines import dynamo, functions
from chisel_probes.torch_import import after_import
from chisel_probes.trial import hooks

_LOOP = re.compile(r"\s*(for|while)\b(?!.*\bfor\b)[^#]*:\s*(#.*)?$")
_TOOL = 4  # of sys.monitoring
_FLUSH_NS = 250_000_000
_MOST_MARKS = 20_000


class Marks:
    def __init__(self, order: dict[str, Any]) -> None:
        self._order, self._process, self._path = order, os.getpid(), f"{order['log']}.{os.getpid()}.pysteps"
        self._times_ns: dict[str, list[int]] = collections.defaultdict(list)
        self._counts: collections.Counter[str] = collections.Counter()
        self._due_ns = self._from_ns = time.perf_counter_ns() + round(order["delay_s"] * 1e9)
        self._stepping = 0
        atexit.register(self._flush)

    def add(self, name: str) -> bool:
        """Returns False once there are enough of this name."""
        if (now_ns := time.perf_counter_ns()) >= self._from_ns and self._counts[name] < _MOST_MARKS:
            self._counts[name] += 1
            self._times_ns[name].append(now_ns)
            if now_ns > self._due_ns:
                self._due_ns = now_ns + _FLUSH_NS
                self._flush()
                if os.getpid() == self._process and os.path.exists(self._order["stop"]):
                    os._exit(0)  # without the program's own exit handlers, which may save or upload
        return self._counts[name] < _MOST_MARKS

    def _flush(self) -> None:
        times_ns, self._times_ns = self._times_ns, collections.defaultdict(list)
        if times_ns and os.getpid() == self._process:
            with contextlib.suppress(OSError), open(self._path, "a") as file:
                file.write(json.dumps({"chisel_steps": 1, "marks": times_ns}) + "\n")

    def attach(self, torch: Any) -> None:
        dynamo.hide_probe(torch, __name__)
        optimizers = sys.modules["torch.optim.optimizer"]
        optimizers.register_optimizer_step_pre_hook(hooks.uncompiled(torch, self._before_update))
        optimizers.register_optimizer_step_post_hook(hooks.uncompiled(torch, self._after_update))
        if sys.version_info < (3, 12):
            hooks.ModelCalls(torch, self._on_model)

    def _before_update(self, *_: object) -> None:
        self._stepping += 1

    def _after_update(self, *_: object) -> None:
        self._stepping -= 1
        if not self._stepping:  # one optimizer may wrap another
            self.add("optimizer")

    def _on_model(self, model: Any, inputs: object, call: Callable[[], Any]) -> Any:
        output = call()
        self.add(getattr(type(getattr(model, "_orig_mod", model)).forward, "__qualname__", ""))
        return output

    def follow_loops(self) -> None:
        """Every other line reports once, and then costs nothing."""
        api = sys.monitoring  # type: ignore[attr-defined]
        heads: dict[tuple[str, int], str] = {}

        def on_start(code: CodeType, offset: int) -> object:
            if code.co_name != functions.FORWARD and (found := functions.describe(code)) and found.has_lines:
                lines = {number for _, _, number in code.co_lines() if number}
                own = [number for number in lines if _LOOP.match(linecache.getline(code.co_filename, number))]
                file = found.file.replace(self._order["copy"], self._order["workspace"], 1)  # as the trace has it
                heads.update({(code.co_filename, number): f"{file}:{number}" for number in own})
                if own:
                    api.set_local_events(_TOOL, code, api.events.LINE)
            return api.DISABLE

        def on_line(code: CodeType, number: int) -> object:
            name = heads.get((code.co_filename, number))
            return None if name and self.add(name) else api.DISABLE

        api.use_tool_id(_TOOL, "chisel")
        api.register_callback(_TOOL, api.events.PY_START, on_start)
        api.register_callback(_TOOL, api.events.LINE, on_line)
        api.set_events(_TOOL, api.events.PY_START)
        atexit.register(api.set_events, _TOOL, 0)  # no event may outlive our modules
        atexit.register(api.register_callback, _TOOL, api.events.LINE, None)


def install() -> None:
    """$CHISEL_UNTRACED is the JSON that chisel_agent/steps/time_untraced.py made."""
    marks = Marks(json.loads(os.environ["CHISEL_UNTRACED"]))
    after_import(marks.attach, "timing the steps")
    if sys.version_info >= (3, 12):
        marks.follow_loops()
