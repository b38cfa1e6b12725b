"""Which PyTorch operator launched each kernel: the innermost one around the call that launched it."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from chisel.model import columns
from chisel.model.columns import Column, joined, view
from chisel.model.profile import Operator
from chisel.model.timeline import NO_LINK, Timeline

_MOST_INPUTS = 8  # an optimizer's step takes every parameter at once

_Key = tuple[str, str | None]


def summarise(timeline: Timeline) -> list[Operator]:
    """Lists only those that launched something."""
    tracks, size = timeline.of("operator"), len(timeline.labels)
    labels = joined(track.labels for track in tracks)
    counts = np.bincount(labels, minlength=size)
    host_ns = columns.totals(labels, joined(view(track.ends_ns) - view(track.starts_ns) for track in tracks), size)
    gpu_ns = Counter[int]()
    kernels: dict[int, Counter[str]] = defaultdict(Counter)
    for process in {track.process for track in tracks}:
        work = [track for track in timeline.of("kernel", "copy") if track.process == process]
        launchers = _launchers(timeline, process, joined(track.links for track in work))
        launched = joined(track.labels for track in work)
        firsts, pairs = columns.distinct(launchers, launched)
        durations_ns = joined(view(track.ends_ns) - view(track.starts_ns) for track in work)
        sums_ns = columns.totals(pairs, durations_ns, len(firsts))
        for operator, label, time_ns in columns.rows(launchers[firsts], launched[firsts], sums_ns):
            gpu_ns[operator] += time_ns
            if timeline.labels[label].shape:
                kernels[operator][timeline.labels[label].name] += time_ns
    return [
        Operator(
            label.name, label.inputs, counts.item(at), host_ns.item(at), gpu_ns[at], dict(kernels[at].most_common())
        )
        for at, label in enumerate(timeline.labels)
        if at in gpu_ns
    ]


def _launchers(timeline: Timeline, process: int, links: Column) -> Column:
    """Returns the label of the operator that made the call with each of these links, or -1."""
    found = np.full(len(links), -1)
    operators = {track.thread: track for track in timeline.of("operator") if track.process == process}
    for calls in timeline.of("call"):
        if calls.process == process and calls.labels and (own := operators.get(calls.thread)):
            around = columns.innermost(view(own.starts_ns), view(own.ends_ns), view(calls.starts_ns))
            order = columns.ordered(view(calls.links))
            places = order[np.searchsorted(view(calls.links)[order][:-1], links)]
            is_found = (view(calls.links)[places] == links) & (links != NO_LINK) & (around[places] >= 0)
            found[is_found] = view(own.labels)[around[places][is_found]]
    return found


def merged(operators: Iterable[Operator]) -> list[Operator]:
    """Of several processes as one list, the most GPU time first."""
    groups: dict[_Key, list[Operator]] = defaultdict(list)
    for operator in operators:
        groups[operator.name, operator.shapes].append(operator)
    whole = []
    for key, parts in groups.items():
        kernels = Counter[str]()
        for part in parts:
            kernels.update(part.kernels)
        count, host_ns, gpu_ns = (sum(getattr(part, name) for part in parts) for name in ("count", "host_ns", "gpu_ns"))
        whole.append(Operator(*key, count, host_ns, gpu_ns, dict(kernels.most_common())))
    return sorted(whole, key=lambda operator: (-operator.gpu_ns, operator.name))


def shapes(dimensions: object, types: object) -> str | None:
    """The tensors among the inputs, as in "float[512, 1024], float[1024]"."""
    if not isinstance(dimensions, list):
        return None
    kinds = types if isinstance(types, list) and len(types) == len(dimensions) else [""] * len(dimensions)
    tensors: list[str] = []
    for sizes, kind in zip(dimensions, kinds, strict=True):
        if isinstance(sizes, list) and sizes:
            is_list = isinstance(sizes[0], list)
            tensors += map(_sizes, sizes) if is_list else [str(kind).removeprefix("c10::") + _sizes(sizes)]
    more = [f"and {len(tensors) - _MOST_INPUTS} more"] if len(tensors) > _MOST_INPUTS else []
    return ", ".join(tensors[:_MOST_INPUTS] + more) or None


def _sizes(sizes: object) -> str:
    words = (str(size).removesuffix(".0") for size in sizes) if isinstance(sizes, list) else ()
    return f"[{', '.join(words)}]"
