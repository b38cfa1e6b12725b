"""Finds a program's epochs. Where they are short, what happens between them is a large part of the time.

Workers start again, the model is evaluated and a checkpoint is saved. A faster version gets through more epochs in the
same time, so every version is timed over the same ones.

A call of `generate` counts as an epoch too. The first meets every length for the first time, and cuDNN plans attention
for each, which can make its steps ten times as long as later ones.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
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
        self.are_generations = False
        self._ends: list[int] = []  # the last step of each
        hooks.after(torch.utils.data.DataLoader, "__iter__", self._on_pass)

    def _on_pass(self, loader: Any) -> None:
        if self._last_step() < 0:
            self._dataset, self._batches = loader.dataset, 0
            with contextlib.suppress(TypeError):  # an iterable dataset need not have a length
                self._batches = len(loader)
        elif loader.dataset is self._dataset:
            self._end()

    def follow_generate(self, model: Any) -> None:
        """It is called within the first call, whose end is therefore seen only when the second begins."""
        real, self.are_generations = type(model).generate, True

        @functools.wraps(real)
        def generate(*arguments: Any, **named: Any) -> Any:
            self._end_generation()
            tokens = real(*arguments, **named)
            self._end_generation()
            return tokens

        type(model).generate = generate

    def _end_generation(self) -> None:
        if self.are_generations:  # the program may have begun to train since
            self._end()

    def _end(self) -> None:
        if (last := self._last_step()) not in self._ends[-1:]:
            self._ends.append(last)

    def forget(self) -> None:
        self._ends.clear()
        self.are_generations = False

    def are_short(self, step_s: float) -> bool:
        return self.are_generations or 0 < self._batches * step_s <= _SHORT_S

    def bounds(self, first: int) -> list[int]:
        """Returns the steps between which whole, warm epochs lie, from this step on."""
        return [end for end in self._ends[_WARM_UP - 1 :] if end >= first]

    def ends_from(self, first: int) -> list[int]:
        return self._ends[bisect.bisect_left(self._ends, first) :]

    def are_overdue(self) -> bool:
        return self._last_step() > max(self._ends, default=0) + _PATIENCE * self._batches
