"""Sums up the repeated step: its time and spread, its phases, and its kernels by category."""

from collections import Counter

import numpy as np

from chisel.analysis.timeline import host_work, kernel_kinds
from chisel.analysis.timeline.launches import Launches
from chisel.analysis.timeline.steps import Steps
from chisel.model import columns
from chisel.model.columns import Column
from chisel.model.loop import Loop, Part

_PHASES = ("data", "forward", "backward", "optimizer", "communication", "other")
_DATA, _FORWARD, _BACKWARD, _OPTIMIZER, _COMMUNICATION, _OTHER = range(len(_PHASES))


def summarise(launches: Launches, steps: Steps) -> Loop:
    categories = Counter[str]()
    for name, (_, time_ns) in launches.totals(steps.launches).items():
        categories[kernel_kinds.category(name)] += time_ns
    q1_ns, q3_ns = np.percentile(steps.ends_ns - steps.starts_ns, [25, 75])
    waits = host_work.waits(launches.timeline)
    has_calls = any(track.labels for track in launches.timeline.of("call"))
    return Loop(
        steps=steps.count,
        warm_up_steps=steps.warm_up,
        other_steps=steps.others,
        found_by=steps.found_by,
        is_of_a_model=steps.is_of_a_model,
        step_ns=round(steps.total_ns / steps.count),
        q1_ns=round(q1_ns),
        q3_ns=round(q3_ns),
        kernel_ns=round(categories.total() / steps.count),
        launches=round(len(steps.launches) / steps.count, 2),
        syncs=round(int(steps.spans.hold(waits.ends).sum()) / steps.count, 2) if has_calls else None,
        phases=_phases(launches, steps),
        categories=[Part(name, round(time_ns / steps.count)) for name, time_ns in categories.most_common()],
    )


def _phases(launches: Launches, steps: Steps) -> list[Part]:
    """Each launch brings its phase the time by which it advances the GPU, with the gap before it."""
    phases, own = _phase_of_each(launches), steps.launches
    step = np.searchsorted(steps.starts_ns, launches.starts_ns[own], "right") - 1
    reached_ns = np.maximum.accumulate(launches.ends_ns)
    from_ns = np.clip(np.append(0, reached_ns)[own], steps.starts_ns[step], steps.ends_ns[step])
    from_ns = np.where(columns.changes(step), steps.starts_ns[step], from_ns)
    to_ns = np.minimum(reached_ns[own], steps.ends_ns[step])
    data_ns = host_work.batch_wait_ns(launches, from_ns, np.maximum(from_ns, launches.starts_ns[own]))
    times_ns = columns.totals(phases[own], np.maximum(to_ns - from_ns, 0) - data_ns, len(_PHASES))
    times_ns[_DATA] = data_ns.sum()
    is_training = bool(times_ns[_BACKWARD])
    shown = [phase for phase, time_ns in enumerate(times_ns) if time_ns or (is_training and phase == _DATA)]
    return [] if shown == [_OTHER] else [Part(_PHASES[phase], round(times_ns[phase] / steps.count)) for phase in shown]


def _phase_of_each(launches: Launches) -> Column:
    is_backward = host_work.launched_by_backward(launches)
    phases = np.full(len(is_backward), _FORWARD if is_backward.any() else _OTHER)
    stepping = host_work.stepping(launches.timeline)
    # An optimizer that is given a closure, as by Lightning, runs the model first.
    backward_ns = np.sort(launches.called_ns[is_backward])
    is_stepping = stepping.hold(launches.called_ns)
    ended_ns = stepping.end_around(launches.called_ns[is_stepping])
    is_stepping[is_stepping] = np.searchsorted(backward_ns, launches.called_ns[is_stepping]) == np.searchsorted(
        backward_ns, ended_ns
    )
    is_optimizer = launches.are(kernel_kinds.OPTIMIZER) | is_stepping
    if is_backward.any():
        # What lies between the backward pass and the optimizer's last kernel, such as clipping, belongs to the latter.
        stretch, places = np.cumsum(is_backward), np.arange(len(phases))
        last = np.full(stretch[-1] + 1, -1)
        np.maximum.at(last, stretch[is_optimizer], places[is_optimizer])
        is_optimizer = places <= last[stretch]
    phases[is_optimizer] = _OPTIMIZER
    phases[is_backward] = _BACKWARD
    phases[launches.are(kernel_kinds.COMMUNICATION)] = _COMMUNICATION
    return phases
