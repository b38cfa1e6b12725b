"""Finds a program's repeated step: from the ranges or calls that mark it, or else from the period of its kernels."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from chisel.analysis.timeline import fusion, host_work, kernel_kinds, stacks
from chisel.analysis.timeline.intervals import Spans
from chisel.analysis.timeline.launches import NEVER, Launches
from chisel.model import columns
from chisel.model.columns import Column, Mask
from chisel.model.timeline import OPERATOR_SAMPLE
from chisel_agent.steady_state import REPEATED, STEADY, TUNING

_STEP_RANGE = re.compile(r"(?i)(profiler|train(ing)?[_ ]?)?(step|iter(ation)?)[ _#:=]*\d*")
_OF_A_MODEL = kernel_kinds.GEMM, kernel_kinds.CONVOLUTION, kernel_kinds.ATTENTION
_KERNELS_OF_A_MODEL = 4
_MOST_COUNTS = 16  # of the periods to try
_ALIKE = 0.15  # steps are alike if their launch counts differ by at most this share
_LEAST_COVERAGE = 0.5
_MOSTLY, _MOST = 2 / 3, 0.9  # of the steps
_OWN_WORK = 0.01  # what a longer period must add to a shorter one, as a share of the kernel time
_LONG = 3  # times the usual step
_LEAST_PAUSE_NS = 100_000


@dataclass(frozen=True)
class Steps:
    """The steps that stand for the program. They follow each other, except where one is left out."""

    starts_ns: Column
    ends_ns: Column
    launches: Column  # the indices of the launches that start in them
    warm_up: int
    others: int
    found_by: str
    is_of_a_model: bool

    @property
    def count(self) -> int:
        return len(self.starts_ns)

    @property
    def total_ns(self) -> int:
        return int((self.ends_ns - self.starts_ns).sum())

    @property
    def spans(self) -> Spans:
        return Spans.between(self.starts_ns, self.ends_ns)


class _Division:
    """The trace, cut at the ends of what may be steps."""

    def __init__(self, launches: Launches, cuts_ns: Column, found_by: str, before: int) -> None:
        self.launches, self.cuts_ns, self.found_by, self.before = launches, cuts_ns, found_by, before
        self.edges = np.searchsorted(launches.starts_ns, cuts_ns)
        self.counts = np.diff(self.edges)
        self.usual = usual = int(np.sort(self.counts)[len(self.counts) // 2])
        self.is_typical: Mask = (np.abs(self.counts - usual) <= _ALIKE * usual) & (self.counts > 0)
        self.is_typical &= self.sums(launches.phases == TUNING) == 0

    def sums(self, values: Column | Mask) -> Column:
        """Adds up a value of each launch, for each step."""
        return np.diff(columns.running(values)[self.edges])

    def has_length_of(self, other: "_Division") -> bool:
        return abs(self.usual - other.usual) <= _ALIKE * self.usual

    def mostly_have(self, counts: Column) -> bool:
        return bool((counts[self.is_typical] > 0).mean() >= _MOST)

    @property
    def coverage(self) -> float:
        """The share of the steady kernel time that its typical steps hold.

        For a model, the share of the launches counts too, since a library's search for kernels may take most time.
        """
        is_steady, typical = self.launches.phases == STEADY, self.is_typical
        measures = [self.launches.durations_ns * is_steady, *([is_steady] if self.usual >= _KERNELS_OF_A_MODEL else [])]
        shares = [self.sums(weights)[typical].sum() / max(1, weights.sum()) for weights in measures]
        return float(max(shares)) * (len(typical) + self.before) / len(typical)


def find(launches: Launches) -> Steps | None:
    division = (
        _by_ranges(launches)
        or _by_optimizer(launches)
        or _by_model(launches, stacks.is_decoding)
        or _by_period_or_model(launches)
    )
    return _lasting(division) if division else None


def _by_period_or_model(launches: Launches) -> _Division | None:
    """A step may call its model several times, but a period within one call is only a layer."""
    period, model = _by_period(launches), _by_model(launches, stacks.modules)
    if period and (period.found_by == "optimizer" or model is None or period.usual > (1 + _ALIKE) * model.usual):
        return period
    return model


def _by_ranges(launches: Launches) -> _Division | None:
    timeline = launches.timeline
    marks = Spans.of(timeline, timeline.of("range"), lambda label: _STEP_RANGE.fullmatch(label.name))
    is_profilers = np.array([label.name == "ProfilerStep" for label in timeline.labels])[marks.labels]
    marks = marks.where(is_profilers) if is_profilers.any() else marks
    if len(marks.starts) < (1 if is_profilers.any() else REPEATED):
        return None
    return _at_moments(launches, np.append(np.sort(marks.starts), marks.ends.max()), "ranges", before=0)


def _by_optimizer(launches: Launches) -> _Division | None:
    """Of several lines that step an optimizer, as a GAN has, the rarest is tried first, since a step has them all."""
    if not (returns := host_work.returns_from(launches.timeline, stacks.is_stepping)):
        return None
    # One line may step several optimizers in a row. Only the last of them is followed by the model.
    is_outside = ~host_work.stepping(launches.timeline).hold(launches.called_ns)
    is_model = is_outside & launches.are(*_OF_A_MODEL)
    called_ns = np.sort(launches.called_ns[is_model if is_model.any() else is_outside])
    returns = [one[np.append(np.diff(np.searchsorted(called_ns, one)) > 0, True)] for one in returns]
    return _first_that_divides(launches, sorted(returns, key=lambda one: (len(one), -one[-1])), "optimizer")


def _by_model(launches: Launches, is_inside: Callable[[stacks.Stack], object]) -> _Division | None:
    """Of several lines that call a model, the commonest is tried first, since that is a token."""
    returns = sorted(host_work.returns_from(launches.timeline, is_inside), key=lambda one: (-len(one), -one[-1]))
    return _without_prompts(_first_that_divides(launches, returns, "module"))


def _first_that_divides(launches: Launches, returns: list[Column], found_by: str) -> _Division | None:
    repeated = [moments for moments in returns if len(moments) >= REPEATED][:_MOST_COUNTS]
    return next(filter(None, (_at_moments(launches, moments, found_by, before=1) for moments in repeated)), None)


def _at_moments(launches: Launches, moments: Column, found_by: str, before: int) -> _Division | None:
    """A step ends when the GPU has finished all that the host launched before one of these moments."""
    called_ns = launches.called_ns
    if (called_ns == NEVER).mean() > 1 - _MOST:
        return None
    order = columns.ordered(called_ns)
    finished_ns = np.append(moments[0], np.maximum(np.maximum.accumulate(launches.ends_ns[order]), moments[0]))
    cuts_ns = finished_ns[np.searchsorted(called_ns[order], moments)]
    cuts_ns = cuts_ns[columns.changes(cuts_ns)]  # PyTorch ends a trace with a range that launches nothing
    division = _Division(launches, cuts_ns, found_by, before) if len(cuts_ns) > 1 else None
    return division if division and division.coverage >= _LEAST_COVERAGE else None


def _by_period(launches: Launches) -> _Division | None:
    """Layers repeat within a step, and steps between two log lines. This picks the level that is the step."""
    levels = _periods(launches)
    is_optimizer = launches.are(kernel_kinds.OPTIMIZER)
    is_model = launches.are(*_OF_A_MODEL)
    for level in levels:
        if level.mostly_have(level.sums(is_optimizer)) and level.mostly_have(level.sums(is_model)):
            level.found_by = "optimizer"
            return level
    chosen = next(iter(levels), None)
    for longer in levels[1:]:
        assert chosen
        if _ends_on_the_host(chosen):
            break
        if _adds_work(longer, chosen):
            chosen = longer
    if chosen and _is_a_layer(chosen):  # then the step is the next period, however little it adds
        chosen = next((level for level in levels[levels.index(chosen) + 1 :] if not _is_a_layer(level)), None)
    return _without_prompts(chosen)


def _without_prompts(division: _Division | None) -> _Division | None:
    """A prompt takes as many launches as a token, but far longer ones."""
    if division and division.usual >= _KERNELS_OF_A_MODEL:
        work_ns = division.sums(division.launches.durations_ns)
        division.is_typical &= work_ns <= _LONG * columns.median(work_ns[division.is_typical])
    return division


def _is_a_layer(level: _Division) -> bool:
    """A trace of less than three steps still repeats its layers, and those must not pass for steps."""
    launches = level.launches
    if level.usual < _KERNELS_OF_A_MODEL:
        return False
    is_backward = host_work.launched_by_backward(launches)
    if is_backward.any():
        return not (level.mostly_have(level.sums(is_backward)) and level.mostly_have(level.sums(~is_backward)))
    is_one_graph = not level.mostly_have(level.sums(columns.changes(launches.links))) and launches.links.min() > 0
    attention = launches.totals(np.flatnonzero(launches.are(kernel_kinds.ATTENTION)))
    count, _ = max(attention.values(), key=lambda total: total[1], default=(0, 0))
    if not (count or _ends_on_the_host(level)):
        count = fusion.measure(launches, np.arange(len(launches.labels)))[0].count
    return bool(is_one_graph or 0 < count < 1.5 * (len(level.counts) + 1))


def _periods(launches: Launches) -> list[_Division]:
    """Returns a division for each launch count at which some kernel cuts the trace into like parts, shortest first."""
    own = np.flatnonzero(launches.phases != TUNING)
    by_count: dict[int, list[Column]] = {}
    for _, places in columns.members(launches.names(own)):
        if len(places) >= REPEATED:
            by_count.setdefault(len(places), []).append(own[places])
    is_collective = launches.are(kernel_kinds.COMMUNICATION)  # it ends when the other ranks let it

    def time_ns(count: int) -> int:
        return sum(int(launches.durations_ns[places].sum()) for places in by_count[count])

    # Kernels that run once in a step take little time, but there are many of them.
    tried = {*sorted(by_count, key=time_ns)[-_MOST_COUNTS:], *sorted(by_count, key=lambda n: len(by_count[n]))[-4:]}
    found: list[_Division] = []
    for count in sorted(tried, reverse=True):
        latest_first = sorted(by_count[count], key=lambda places: (is_collective[places[0]], -places[-1]))
        for places in latest_first[:3]:
            division = _Division(launches, np.maximum.accumulate(launches.ends_ns[places]), "period", before=1)
            is_regular = division.is_typical.sum() >= max(REPEATED - 1, _MOSTLY * len(division.counts))
            if is_regular and division.coverage >= _LEAST_COVERAGE:
                found.append(division)
                break
    # A kernel of the step may also run in the set-up, which would add steps that never were.
    return [
        division
        for division in found
        if not any(
            other.has_length_of(division) and other.is_typical.mean() > division.is_typical.mean() for other in found
        )
    ]


def _ends_on_the_host(level: _Division) -> bool:
    """Whether the host waits for a result in each part, as it does for each token that a model generates."""
    waits = host_work.waits(level.launches.timeline)
    waits = waits.where(~host_work.waits_for_a_size(level.launches, waits))
    return level.mostly_have(waits.count_ending(level.cuts_ns[:-1], level.cuts_ns[1:]))


def _adds_work(longer: _Division, shorter: _Division) -> bool:
    """Whether the longer period has real work of its own, as a model's head after its layers."""
    launches = longer.launches
    names = launches.names(np.arange(len(launches.labels)))
    is_rare = (np.bincount(names) < len(shorter.counts) / 2)[names]
    own_ns, whole_ns = (longer.sums(launches.durations_ns * chosen)[longer.is_typical] for chosen in (is_rare, True))
    return bool(columns.median(own_ns) >= _OWN_WORK * columns.median(whole_ns))


def _lasting(division: _Division) -> Steps | None:
    """Leaves out the warm-up, one-off pauses and steps that do other work."""
    launches, lengths_ns = division.launches, np.diff(division.cuts_ns)
    compiles = host_work.compiling(launches.timeline).touch(division.cuts_ns[:-1], division.cuts_ns[1:])
    if compiles.sum() >= REPEATED:  # tuning makes such steps unlike the others, but they are what the program does
        division.is_typical |= compiles & (division.counts > 0)
    is_kept = division.is_typical.copy()
    first = _warm_up(division, lengths_ns)
    is_kept[:first] = False
    if (is_kept & ~(is_sampled := _with_operators(division))).any():
        is_kept &= ~is_sampled
        first += int(np.argmin(is_sampled[first:]))
    usual_ns = columns.median(lengths_ns[is_kept])
    long = np.flatnonzero(is_kept & (lengths_ns > _LONG * usual_ns + _LEAST_PAUSE_NS))
    if len(long) < REPEATED:
        is_kept[long] = False
    elif lengths_ns[long].sum() > (1 - _MOST) * lengths_ns[is_kept].sum() and 2 * (long[-1] - long[0]) > is_kept.sum():
        # A loader's workers deliver in bursts. Only whole cycles count, since the first and last batches lie ready.
        first = int(long[0]) + 1
        is_kept[:first] = is_kept[long[-1] + 1 :] = False
    if not is_kept.any():
        return None
    inside = division.edges[0] + np.flatnonzero(np.repeat(is_kept, division.counts))
    inside = inside[launches.phases[inside] != TUNING]
    steps = Steps(
        starts_ns=division.cuts_ns[:-1][is_kept],
        ends_ns=division.cuts_ns[1:][is_kept],
        launches=inside,
        warm_up=division.before + first,
        others=int((~is_kept[first:]).sum()),
        found_by=division.found_by,
        is_of_a_model=True,
    )
    is_simple = len(np.unique(launches.names(inside))) < _KERNELS_OF_A_MODEL
    if division.found_by == "period" and is_simple and not launches.are(kernel_kinds.COMMUNICATION)[inside].any():
        # A benchmark that sweeps over sizes launches the same kernels throughout, but has no one step.
        low_ns, high_ns = np.percentile(division.sums(launches.durations_ns)[is_kept], [10, 90])
        return replace(steps, is_of_a_model=False) if high_ns <= _LONG * low_ns else None
    return steps


def _with_operators(division: _Division) -> Mask:
    """Finds the steps that the probe slowed down, by having PyTorch name their operators."""
    launches = division.launches
    samples = Spans.of(launches.timeline, launches.timeline.of("range"), lambda label: label.name == OPERATOR_SAMPLE)
    if not len(samples.starts):
        return np.zeros(len(division.counts), np.bool_)
    return division.sums(samples.hold(launches.called_ns)) > 0


def _warm_up(division: _Division, lengths_ns: Column) -> int:
    """Returns how many steps at the start are unlike the later ones."""
    is_typical, count = division.is_typical, len(lengths_ns)
    later_ns = lengths_ns[is_typical][is_typical.sum() // 2 :]
    low_ns, usual_ns, high_ns = np.percentile(later_ns, [25, 50, 75])
    is_settled = is_typical & (np.abs(lengths_ns - usual_ns) <= max(usual_ns / 10, 2 * (high_ns - low_ns)))
    if count >= REPEATED and not division.before:
        is_settled[0] = False  # nothing shows when the step before it ended
    first = min(int(is_settled.argmax()), count // 2)
    # Where other work recurs between steps, as a prompt's does between tokens, the whole first request is warm-up.
    for end in first + np.flatnonzero((~is_typical & (lengths_ns > usual_ns))[first:])[:1]:
        if is_typical[end:].sum() >= max(REPEATED, (end - first) / 2):
            return int(end) + 1
    return first
