"""Finds a program's epochs. Where they are short, what happens between them is a large part of the time.

Workers start again, the model is evaluated and a checkpoint is saved. A faster version gets through more epochs in the
same time, so every version is timed over the same ones.

A call of `generate` counts as an epoch too. The first meets every length for the first time, and cuDNN plans attention
for each, which can make its steps ten times as long as later ones.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable

from chisel_probes.trial import hooks

_SHORT_S = 5.0
_WARM_UP = 2  # the first epoch's last batch and evaluation are new to a compiler, and may save a first checkpoint
_PATIENCE = 4  # epochs' worth of steps, after which the program is taken to have none
_MOST_BETWEEN = 20  # calls of the model outside `generate`, after which the program is taken to have moved on


class Epochs:
    def __init__(self, torch: Any, last_step: Callable[[], int]) -> None:
        self._last_step = last_step
        self._dataset: Any = None  # of the last loader that was begun before the first step
        self._batches = self._drawn = 0  # of an epoch, and since the first step
        self._last_token = 0  # the last step that `generate` made
        self.are_generations = False
        self._ends: list[int] = []  # the last step of each
        hooks.after(torch.utils.data.DataLoader, "__iter__", self._on_pass)
        hooks.after(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", self._on_batch)

    def _on_pass(self, loader: Any) -> None:
        if self._last_step() < 0:
            self._dataset, self._batches = loader.dataset, 0
            with contextlib.suppress(TypeError):  # an iterable dataset need not have a length
                self._batches = len(loader)
        elif loader.dataset is self._dataset:
            self._end()

    def _on_batch(self, batches: Any) -> None:
        self._drawn += self._last_step() >= 0 and batches._dataset is self._dataset

    def follow_generate(self, model: Any) -> None:
        """It is called within the first call, whose end is therefore seen only by what follows it."""
        real, self.are_generations = type(model).generate, True

        @functools.wraps(real)
        def generate(*arguments: Any, **named: Any) -> Any:
            self._end_generation()
            tokens = real(*arguments, **named)
            self._end_generation()
            return tokens

        type(model).generate = generate

    def before_step(self, *, makes_a_token: bool) -> None:
        if makes_a_token:
            self._last_token = self._last_step() + 1
        elif self._last_token == self._last_step():
            self._end()

    def _end_generation(self) -> None:
        if self.are_generations:  # the program may have begun to train since
            self._end()

    def _end(self) -> None:
        if (last := self._last_step()) not in self._ends[-1:]:
            self._ends.append(last)

    def forget(self) -> None:
        self._ends.clear()
        self.are_generations, self._drawn = False, 0

    def are_short(self, step_s: float) -> bool:
        batches_in_a_step = self._drawn / self._last_step() or 1  # several, if gradients are accumulated
        return self.are_generations or 0 < self._batches / batches_in_a_step * step_s <= _SHORT_S

    def bounds(self, first: int) -> list[int]:
        """Returns the steps between which whole, warm epochs lie, from this step on."""
        return [end for end in self._ends[_WARM_UP - 1 :] if end >= first]

    @property
    def ended(self) -> int:
        return len(self._ends)

    def has_just_begun(self) -> bool:
        """Whether the last step began a new one. A loader that is begun again for every step has no epochs."""
        last = self._last_step()
        return self._ends[-1:] == [last - 1] and len(self._ends) < last

    def is_in_the_first(self, step: int) -> bool:
        return not self._ends or step <= self._ends[0]

    def are_overdue(self) -> bool:
        if self.are_generations:
            return self._last_step() > self._last_token + _MOST_BETWEEN
        steps = max([self._batches, *(end + 1 for end in self._ends[:1])])
        return self._last_step() > max(self._ends, default=0) + _PATIENCE * steps
