"""Watches a program's first passes through its model, and keeps the module's call that has the commonest shapes."""

from __future__ import annotations

import json
import os
import threading
from typing import Any

from chisel_probes.torch_import import after_import

_PASSES = 6  # enough for training to outnumber a first validation, and decoding the prompt


class Watch:
    def __init__(self, order: dict[str, str]) -> None:
        self._order = order
        self._recorded: dict[str, dict[str, Any]] = {}  # by signature
        self._passes = self._depth = 0
        self._is_inside = self._was_called = False

    def attach(self, torch: Any) -> None:
        real = torch.nn.Module.__call__

        def call(module: Any, *arguments: Any, **named: Any) -> Any:
            def run() -> Any:
                return real(module, *arguments, **named)

            if self._is_inside:
                return run()
            if threading.current_thread() is not threading.main_thread():
                return _without_dropout(run) if self._is_wanted(module) else run()
            self._depth += 1
            try:
                if not self._is_wanted(module):
                    return run()
                self._is_inside = self._was_called = True
                return self._observe(module, arguments, named, run)
            finally:
                self._depth, self._is_inside = self._depth - 1, False
                if self._was_called and not self._depth:
                    self._end_pass()

        torch.nn.Module.__call__ = call

    def _is_wanted(self, module: Any) -> bool:
        """A profile names the class that defines `forward`."""
        owner = next(kind for kind in type(module).__mro__ if "forward" in vars(kind))
        return bool(owner.__name__ == self._order["module"])

    def _observe(self, module: Any, arguments: tuple[Any, ...], named: dict[str, Any], run: Any) -> Any:
        from chisel_probes.capture import recording, source

        # Only the first input counts, since a mask or a cache grows with every token.
        tensors = [*list(source.tensors_in((arguments, named)))[:1], *module.parameters()]
        if any(hasattr(one, "materialize") for one in tensors):  # a lazy module, before its first call
            return _without_dropout(run)
        signature = repr([module.training, *((tuple(one.shape), one.dtype) for one in tensors)])
        if signature in self._recorded:
            result = _without_dropout(run)
        else:
            result, found = recording.record(module, arguments, named, run)
            self._recorded[signature] = {**found, "calls": 0}
        self._recorded[signature]["calls"] += 1
        return result

    def _end_pass(self) -> None:
        """Saves after each pass, since the program may make no other."""
        self._passes, self._was_called = self._passes + 1, False
        if not self._recorded:
            return
        commonest = max(self._recorded.values(), key=lambda one: one["calls"])
        with open(draft := f"{self._order['done']}.{os.getpid()}", "w", encoding="utf-8") as file:
            json.dump({**commonest, "all_calls": sum(one["calls"] for one in self._recorded.values())}, file)
        os.replace(draft, self._order["result"])
        if self._passes >= _PASSES:
            open(self._order["done"], "a").close()
            os._exit(0)  # without the program's own exit handlers, which may save or upload


def _without_dropout(run: Any) -> Any:
    """Every call must do as the recorded one did, since a checkpointed pass is computed again in the backward one."""
    from chisel_probes.capture.dropout import NoDropout

    with NoDropout():
        return run()


def install() -> None:
    after_import(Watch(json.loads(os.environ["CHISEL_CAPTURE"])).attach, "capturing a module")
