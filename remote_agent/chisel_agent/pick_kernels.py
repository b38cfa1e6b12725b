"""Picks the kernels whose counters are worth a second run of the program. Pure, and used by the client too."""

from __future__ import annotations

import re
from collections import Counter
from typing import Iterable, Sequence

from chisel_agent.steady_state import REPEATED, STEADY, Config

DEFAULT_TOP = 5
DEFAULT_BUDGET_S = 120.0
# Replaying a collective waits for ever for the other ranks, and XLA's delay kernel for a flag from the host.
NEVER = re.compile(r"(?i)[nr]ccl|DelayKernel|nvshmem|cross_device_reduce|^__amd_rocclr")
# The kernels of cuBLAS, cuDNN, CUB, PyTorch, Inductor, XLA, FlashAttention and AMD's libraries.
LIBRARY = re.compile(
    r"at::native::|at_cuda_detail::|\b(cub|thrust|rocprim|cudnn|cublasLt|flash|pytorch_flash|ck|ck_tile)::|cutlass::Kernel2<"
    r"|cudnn|cublas|softmax_warp_(for|back)ward|internal::gemvx|\bgemv2[NT]_kernel"
    r"|^(nvjet_|sm\d+_xmma_|(ampere|volta|turing|maxwell)_[a-z0-9]*(gemm|fp16)|Cijk_|MIOpen|miopen|igemm_|fmha_)"
    r"|^triton_(poi|red|per|tem|for)_|^(loop|input|gemm)_\w*fusion|^fusion_\d+$|^wrapped_|stream_executor::"
)
_NEGLIGIBLE = 0.01
_LEAST_OWN_SHARE = 0.05  # of the kernel time, among libraries' kernels
_LEAST_BUSY = 0.5
_SECOND_SHAPE = 0.25
# Counting takes about 200 times as long as the launch, since some passes instrument every instruction.
TOO_LONG_NS, _LONG_ENOUGH_NS = 25_000_000, 1_000_000


def is_sweep(shapes: Sequence[tuple[int, int]]) -> bool:
    """Whether a kernel's launch shapes, each given as its threads and its launches, try one problem in several ways.

    The user would keep the fastest of those.
    """
    if len(shapes) < REPEATED:
        return False
    return all(min(values) >= max(REPEATED, 0.9 * max(values)) for values in zip(*shapes))


def why_not_count(
    configs: Sequence[Config],
    launches: Sequence[int],
    starts_ns: Sequence[int],
    durations_ns: Sequence[int],
    phases: Sequence[int],
) -> str | None:
    """Returns "libraries" or "idle" where counters could not tell the user anything that they can act on."""
    is_library = [bool(LIBRARY.search(config.name) or NEVER.search(config.name)) for config in configs]
    steady = [index for index, phase in enumerate(phases) if phase == STEADY]
    whole_ns = sum(durations_ns[index] for index in steady)
    own_ns = sum(durations_ns[index] for index in steady if not is_library[launches[index]])
    if own_ns < _LEAST_OWN_SHARE * whole_ns:
        return "libraries"
    # A test of the user's own kernel is mostly idle too, so this applies only where libraries do most of the work.
    later = steady[len(steady) // 2 :]
    if later and 2 * own_ns < whole_ns:
        span_ns = starts_ns[later[-1]] + durations_ns[later[-1]] - starts_ns[later[0]]
        if sum(durations_ns[index] for index in later) < _LEAST_BUSY * span_ns and own_ns < _LEAST_OWN_SHARE * span_ns:
            return "idle"
    return None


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
    if pattern is None and top is None:
        allowed = {place for place in allowed if not LIBRARY.search(configs[place].name)} or allowed
    indices = [index for index in eligible if launches[index] in allowed]
    times: Counter[int] = Counter()
    counts: Counter[int] = Counter()
    for index in [index for index in indices if phases[index] == STEADY] or indices:
        times[launches[index]] += durations_ns[index]
        counts[launches[index]] += 1
    by_name: Counter[str] = Counter()
    for place, time_ns in times.items():
        by_name[configs[place].name] += time_ns
    names = by_name.most_common(top or DEFAULT_TOP)
    if top is None and len(by_name) > DEFAULT_TOP:
        names = [(name, time_ns) for name, time_ns in names if time_ns >= _NEGLIGIBLE * sum(by_name.values())] or names
    chosen = []
    for name, whole_ns in names:
        own = [place for place, _ in times.most_common() if configs[place].name == name]
        if is_sweep([(configs[place].threads, counts[place]) for place in own]):
            chosen.append(min(own, key=lambda place: times[place] / counts[place]))
            continue
        means_ns = {place: times[place] / counts[place] for place in own}
        smaller = [place for place in own if _LONG_ENOUGH_NS <= means_ns[place] <= TOO_LONG_NS]
        if pattern is None and means_ns[own[0]] > TOO_LONG_NS and smaller:
            chosen.append(max(smaller, key=means_ns.__getitem__))
            continue
        chosen += own[:1] + [place for place in own[1:] if times[place] >= _SECOND_SHAPE * whole_ns]
    return chosen
