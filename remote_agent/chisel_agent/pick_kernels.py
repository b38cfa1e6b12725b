"""Picks the kernels whose counters are worth a second run of the program. Pure, and used by the client too."""

from __future__ import annotations

import re
from collections import Counter
from typing import Iterable, Sequence

from chisel_agent.steady_state import STEADY, Config

DEFAULT_TOP = 5
DEFAULT_BUDGET_S = 120.0
# Replaying a collective waits for ever for the other ranks, and XLA's delay kernel for a flag from the host.
NEVER = re.compile(r"(?i)[nr]ccl|DelayKernel|nvshmem|cross_device_reduce|^__amd_rocclr")
_NEGLIGIBLE = 0.01
_SECOND_SHAPE = 0.25


def choose(
    configs: Sequence[Config],
    launches: Sequence[int],
    durations_ns: Sequence[int],
    phases: Sequence[int],
    eligible: Iterable[int],
    pattern: str | None,
    top: int | None,
) -> list[int]:
    """Returns indices into `configs`, the most time first. `eligible` are the indices of the launches that count."""
    allowed = {
        place
        for place, config in enumerate(configs)
        if not NEVER.search(config.name) and (pattern is None or re.search(pattern, config.name))
    }
    indices = [index for index in eligible if launches[index] in allowed]
    times: Counter[int] = Counter()
    for index in [index for index in indices if phases[index] == STEADY] or indices:
        times[launches[index]] += durations_ns[index]
    by_name: Counter[str] = Counter()
    for place, time_ns in times.items():
        by_name[configs[place].name] += time_ns
    names = by_name.most_common(top or DEFAULT_TOP)
    if top is None and len(by_name) > DEFAULT_TOP:
        names = [(name, time_ns) for name, time_ns in names if time_ns >= _NEGLIGIBLE * sum(by_name.values())] or names
    chosen = []
    for name, whole_ns in names:
        own = [place for place, _ in times.most_common() if configs[place].name == name]
        chosen += own[:1] + [place for place in own[1:] if times[place] >= _SECOND_SHAPE * whole_ns]
    return chosen
