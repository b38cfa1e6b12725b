"""Finds a program's epochs. Where they are short, what happens between them is a large part of the time.

Workers start again, the model is evaluated and a checkpoint is saved. A faster version gets through more epochs in the
same time, so every version is timed over the same ones.
"""

from __future__ import annotations

import bisect
import contextlib
from typing import Any, Callable

from chisel_probes.trial import hooks

_SHORT_S = 5.0
_WARM_UP = 2  # the first epoch's last batch and evaluation are new to a compiler, and may save a first checkpoint
_PATIENCE = 4  # epochs' worth of steps, after which the program is taken to have none


class Epochs:
    def __init__(self, torch: Any, last_step: Callable[[], int]) -> None:
        self._last_step = last_step
        self._dataset: Any = None  # of the last loader that was begun before the first step
        self._batches = 0
        self._ends: list[int] = []  # the last step of each
        hooks.after(torch.utils.data.DataLoader, "__iter__", self._on_pass)

    def _on_pass(self, loader: Any) -> None:
        if (last := self._last_step()) < 0:
            self._dataset, self._batches = loader.dataset, 0
            with contextlib.suppress(TypeError):  # an iterable dataset need not have a length
                self._batches = len(loader)
        elif loader.dataset is self._dataset and last not in self._ends[-1:]:
            self._ends.append(last)

    def forget(self) -> None:
        self._ends.clear()

    def are_short(self, step_s: float) -> bool:
        return 0 < self._batches * step_s <= _SHORT_S

    def bounds(self, first: int) -> list[int]:
        """Returns the steps between which whole, warm epochs lie, from this step on."""
        return [end for end in self._ends[_WARM_UP - 1 :] if end >= first]

    def ends_from(self, first: int) -> list[int]:
        return self._ends[bisect.bisect_left(self._ends, first) :]

    def are_overdue(self) -> bool:
        return self._last_step() > max(self._ends, default=0) + _PATIENCE * self._batches
