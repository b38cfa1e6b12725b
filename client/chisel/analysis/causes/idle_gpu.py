"""Causes that leave the GPU idle between kernels. timeline/gaps.py divides the idle time among them."""

from collections.abc import Callable

from chisel.analysis import source_lines
from chisel.analysis.causes.base import TimelineCause
from chisel.analysis.source_lines import Sources
from chisel.analysis.timeline.gpu_time import Blame, GpuTime
from chisel.model.counters import Place
from chisel.model.profile import Finding
from chisel.model.units import amount, duration, percent, size

HOST_WORK_NS = 500_000  # a longer gap is more than the cost of a call
_LEAST_SHARE = 0.15
_LEAST_SHARE_WITHOUT_LOOP = 0.5  # every program has to get its data in and out


def _cause(
    name: str,
    title: str,
    evidence: Callable[[GpuTime, Blame], str],
    find_name: Callable[[str, Sources], Place | None],
    advice: str,
) -> TimelineCause:
    def detect(time: GpuTime) -> Finding | None:
        if (blame := time.blames.get(name)) is None:
            return None
        least = _LEAST_SHARE if time.has_loop else _LEAST_SHARE_WITHOUT_LOOP
        is_largest = blame is max(time.blames.values(), key=lambda other: other.time_ns)
        is_idle = time.steady.idle_ns >= max(least, 2 * _LEAST_SHARE) * time.whole_ns
        if blame.time_ns >= least * time.whole_ns or (is_largest and is_idle):
            return Finding(name, evidence(time, blame), advice, blame.time_ns)
        return None

    def find_line(time: GpuTime, sources: Sources) -> Place | None:
        names = _commonest(time.blames[name])
        return find_name(names[0], sources) if names else None

    return TimelineCause(name, title, detect, find_line)


def _commonest(blame: Blame) -> list[str]:
    return sorted(blame.names, key=lambda call: ("Free" in call, -blame.names[call]))


def _lost(time: GpuTime, blame: Blame) -> str:
    whole = "steady state" if time.has_loop else "time"
    return f"{percent(blame.time_ns / time.whole_ns)} of the {whole} ({duration(blame.time_ns)})"


def _gap_ns(blame: Blame) -> int:
    return blame.time_ns // max(1, blame.gaps)


def _transfers(time: GpuTime, blame: Blame) -> str:
    evidence = f"The GPU waits for copies between host and device for {_lost(time, blame)}."
    if time.copied_bytes:
        rate = time.copied_bytes * 1e9 / max(1, time.copying_ns)
        evidence += f" Its large copies move {size(time.copied_bytes)} at {size(rate)}/s."
    return evidence


def _allocations(time: GpuTime, blame: Blame) -> str:
    calls = " and ".join(_commonest(blame)[:2])
    return f"The GPU waits for {calls} for {_lost(time, blame)}, over {blame.names.total():,} calls."


def _syncs(time: GpuTime, blame: Blame) -> str:
    evidence = f"{_commonest(blame)[0]} drains the GPU's queue {blame.gaps:,} times. "
    evidence += f"It then idles for {duration(_gap_ns(blame))} each time, {_lost(time, blame)}."
    if _gap_ns(blame) > HOST_WORK_NS:
        evidence += " The host works meanwhile, as on the next batch; that could overlap."
    return evidence


def _launches(time: GpuTime, blame: Blame) -> str:
    kernels = f"{time.launches:,} kernels of typically {duration(time.typical_ns)}"
    gaps = f"{blame.gaps:,} gaps of {duration(_gap_ns(blame))}"
    return f"Between {kernels} lie {gaps}, {_lost(time, blame)}. Tracing itself widens such gaps."


def _host_work(time: GpuTime, blame: Blame) -> str:
    doing = "outside the GPU's API" if time.has_calls else "on the host; this trace has no API calls to say more"
    gaps = f"{amount(blame.gaps, 'time')} for {duration(_gap_ns(blame))}"
    return f"The GPU idles {gaps}, {_lost(time, blame)}. That time is spent {doing}."


CAUSES = (
    _cause(
        "transfer_bound",
        "Transfer bound",
        _transfers,
        source_lines.call_in_loop,
        "Keep the data on the GPU between steps. What must move should go in few large copies from pinned memory, "
        "on a second stream, while kernels run.",
    ),
    _cause(
        "allocation_in_loop",
        "Allocation in loop",
        _allocations,
        source_lines.call_in_loop,
        "Allocate once, before the loop, or use a pool (cudaMallocAsync). In PyTorch, drop empty_cache().",
    ),
    _cause(
        "sync_in_loop",
        "Sync in loop",
        _syncs,
        source_lines.call_in_loop,
        "Let the host run ahead: read results and synchronise every so many steps, not in each. "
        "In PyTorch, look for .item(), .cpu(), print and conditions on tensors.",
    ),
    _cause(
        "launch_bound",
        "Launch bound",
        _launches,
        source_lines.launch_in_loop,
        "Do more in each launch (fuse kernels, batch, torch.compile), or replay many steps as one CUDA graph.",
    ),
    _cause(
        "host_bound",
        "Host bound",
        _host_work,
        source_lines.launch_in_loop,
        "Take that work out of the loop, move it to the GPU, or overlap it: prefetch in other threads or "
        "DataLoader workers. NVTX ranges, or operators under --torch, show what it is.",
    ),
)
