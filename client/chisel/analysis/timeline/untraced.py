"""Times the trace's steps in a second start of the program, which ran with no profiler and only logged marks."""

import functools

import numpy as np

from chisel.analysis.timeline import host_work, stacks
from chisel.analysis.timeline.launches import Launches
from chisel.analysis.timeline.steps import Steps
from chisel.model import columns
from chisel.model.columns import Column, joined
from chisel_agent.steady_state import REPEATED

_MOSTLY = 0.8  # of the steps must have the same number of marks
_LONG = 3  # times the longest traced step; such a one did other work
_MOST_NAMES = 40


def step_ns(launches: Launches, steps: Steps, marks: dict[str, list[int]]) -> int | None:
    """Returns the mean of the same steps that the trace counts, or None if no mark keeps time with them."""
    firsts = steps.launches[np.searchsorted(launches.starts_ns[steps.launches], steps.starts_ns)]
    begun_ns, follows = launches.called_ns[firsts], steps.starts_ns[1:] == steps.ends_ns[:-1]
    found = []
    for name in sorted(marks, key=lambda name: -len(marks[name]))[:_MOST_NAMES]:
        traced_ns = np.sort(joined(host_work.returns_from(launches.timeline, functools.partial(_is_at, name))))
        before = np.searchsorted(traced_ns, begun_ns)
        counts = np.diff(before)[follows]
        if len(counts) and (each := int(columns.median(counts))) and (counts == each).mean() >= _MOSTLY:
            lengths_ns = _lengths_ns(np.array(marks[name], np.int64), before - 1, each)
            lengths_ns = lengths_ns[lengths_ns <= _LONG * (steps.ends_ns - steps.starts_ns).max()]
            found.append((len(lengths_ns), -each, lengths_ns.sum()))
    count, _, total_ns = max(found, default=(0, 0, 0))
    return round(total_ns / count) if count >= REPEATED else None


def _lengths_ns(marks_ns: Column, firsts: Column, each: int) -> Column:
    firsts = firsts[(firsts >= 0) & (firsts + each < len(marks_ns))]
    return marks_ns[firsts + each] - marks_ns[firsts]


def _is_at(name: str, stack: stacks.Stack) -> bool:
    """A mark is named after an optimizer's step, an outermost module's forward method, or the line of a loop."""
    if name == "optimizer":
        return stacks.is_stepping(stack)
    outermost = stack[len(stacks.outside_the_model(stack)) :][:1]
    return any(frame.function == name.replace("<locals>.", "") for frame in outermost) or any(
        f"{frame.file}:{frame.line}" == name for frame in stack
    )
