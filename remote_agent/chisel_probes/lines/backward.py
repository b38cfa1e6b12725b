"""Leads PyTorch's backward pass back to the lines of the forward pass.

Autograd numbers its nodes as a thread makes them, so the number tells which line made a node. In a few passes, every
node gets a hook that logs that line as the node starts. The other passes launch the same kernels, and need none.
"""

from __future__ import annotations

import bisect
import collections
import functools
import sys
from typing import Any, Callable

from chisel_probes.lines.log import NOWHERE

_HOOKED_PASSES = {2, 8, 64, 512}  # of those that one line starts; the first one often tunes its kernels
_MOST_NUMBERS = 200_000


class Passes:
    """The backward passes of one thread."""

    def __init__(self) -> None:
        # Each entry says that the nodes below this number, down to the entry before, were made at this site.
        self.made: collections.deque[tuple[int, int]] = collections.deque(maxlen=_MOST_NUMBERS)
        self._counts: collections.Counter[int] = collections.Counter()
        self._reached: dict[int, int] = {}
        self._handles: list[Any] = []

    def begin(self, site: int, outputs: Any, log: Callable[[int, object], None]) -> None:
        """`outputs` is what torch.autograd.backward was given."""
        self._counts[site] += 1
        # Each thread numbers its own nodes, so a number from before this line's last pass may be another thread's.
        earliest, self._reached[site] = self._reached.get(site, 0), self.made[-1][0] if self.made else 0
        compiled = sys.modules.get("torch._dynamo.compiled_autograd")  # it would compile the hooks
        if self._counts[site] not in _HOOKED_PASSES or getattr(compiled, "compiled_autograd_enabled", False):
            return
        made = list(self.made)
        numbers = [number for number, _ in made]
        for node in _nodes(outputs):
            place = bisect.bisect_right(numbers, node._sequence_nr())
            made_at = made[place][1] if 0 < place < len(made) and node._sequence_nr() >= earliest else NOWHERE
            self._handles.append(node.register_prehook(functools.partial(log, made_at)))

    def end(self) -> bool:
        """Returns whether the pass had hooks."""
        handles, self._handles = self._handles, []
        for handle in handles:
            handle.remove()
        return bool(handles)


def _nodes(outputs: Any) -> list[Any]:
    """Leaves out the nodes that store a parameter's gradient. They have no number, and directly follow its maker."""
    pending = [getattr(one, "grad_fn", None) for one in (outputs if isinstance(outputs, (list, tuple)) else [outputs])]
    seen = set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return [node for node in seen if node.next_functions]
