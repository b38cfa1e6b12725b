"""The findings about a timeline, from what its gaps were put down to."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from chisel.model.profile import Finding, Steady
from chisel.model.units import amount, duration, percent, size

_WORTH_SAYING = 0.15
_WORTH_SAYING_ONCE = 0.5  # without a loop: every program has to get its data in and out
_HOST_WORK_NS = 500_000
_ADVICE = {
    "transfer_bound": (
        "Keep the data on the GPU between steps. What must move should go in few large copies from pinned memory, "
        "on a second stream, while kernels run."
    ),
    "allocation_in_loop": (
        "Allocate once, before the loop, or use a pool (cudaMallocAsync). In PyTorch, drop empty_cache()."
    ),
    "sync_in_loop": (
        "Let the host run ahead: read results and synchronise every so many steps, not in each. "
        "In PyTorch, look for .item(), .cpu(), print and conditions on tensors."
    ),
    "launch_bound": (
        "Do more in each launch (fuse kernels, batch, torch.compile), or replay many steps as one CUDA graph."
    ),
    "host_bound": (
        "Take that work out of the loop, move it to the GPU, or overlap it: prefetch in other threads or "
        "DataLoader workers. NVTX ranges, or operators under --torch, show what it is."
    ),
}


@dataclass
class Blame:
    time_ns: int = 0
    gaps: int = 0
    names: Counter[str] = field(default_factory=Counter)  # of API calls, or of the kernels that came next


@dataclass(frozen=True)
class Clue:
    """What to look for in the source: an API call, or the launch of a kernel."""

    call: str | None = None
    kernel: str | None = None


@dataclass
class Account:
    """One GPU's time in the steady state."""

    has_loop: bool
    has_calls: bool
    launches: int
    typical_ns: int
    copied_bytes: int  # in the whole trace, and of large copies only
    copying_ns: int
    collective_ns: int
    device: int | None  # if there are several
    blames: dict[str, Blame] = field(default_factory=lambda: defaultdict(Blame))

    def add(self, cause: str, more: Blame) -> None:
        if more.time_ns > 0:
            self.blames[cause].time_ns += more.time_ns
            self.blames[cause].gaps += more.gaps
            self.blames[cause].names.update(more.names)


def findings(account: Account, steady: Steady) -> list[tuple[Finding, Clue]]:
    whole_ns, least = steady.busy_ns + steady.idle_ns, _WORTH_SAYING if account.has_loop else _WORTH_SAYING_ONCE
    ranked = sorted(account.blames.items(), key=lambda item: -item[1].time_ns)
    is_idle = steady.idle_ns >= max(least, 2 * _WORTH_SAYING) * whole_ns
    which = "" if account.device is None else f" This is GPU {account.device}, the busiest."
    found = [
        (
            Finding(cause, _evidence(cause, account, whole_ns) + which, _ADVICE[cause], blame.time_ns),
            _clue(cause, blame),
        )
        for rank, (cause, blame) in enumerate(ranked)
        if blame.time_ns >= least * whole_ns or (rank == 0 and is_idle)
    ]
    return found or [(finding, Clue()) for finding in _healthy(account, steady, which) if whole_ns]


def _healthy(account: Account, steady: Steady, which: str) -> list[Finding]:
    whole_ns = max(1, steady.busy_ns + steady.idle_ns)
    paused_ns = steady.end_ns - steady.start_ns - whole_ns
    if not account.has_loop and paused_ns > max(whole_ns, 10 * _HOST_WORK_NS):
        return []  # mostly start-up or host work, and with no loop nothing tells which
    evidence = f"The GPU works for {percent(steady.busy_ns / whole_ns)} of "
    evidence += (
        f"the steady state's {duration(whole_ns)}." if account.has_loop else f"{duration(whole_ns)}, with no loop."
    )
    if paused_ns > whole_ns / 10:
        evidence += f" That leaves out {duration(paused_ns)} of pauses that do not recur."
    if account.has_loop and account.copying_ns > whole_ns:
        evidence += f" Copies before and after it take {duration(account.copying_ns)}."
    advice = "The host keeps up, so any gain is in the kernels." if account.has_loop else "Any gain is in the kernels."
    if account.collective_ns > 0.3 * steady.busy_ns:
        advice = (
            f"Collectives take {duration(account.collective_ns)} of that, "
            "waiting included. Overlap them, or look for a slow rank."
        )
    return [Finding("gpu_busy", evidence + which, advice)]


def _calls(blame: Blame) -> list[str]:
    return sorted(blame.names, key=lambda call: ("Free" in call, -blame.names[call]))


def _clue(cause: str, blame: Blame) -> Clue:
    first = next(iter(_calls(blame)), None)
    return Clue(kernel=first) if cause in ("launch_bound", "host_bound") else Clue(call=first)


def _evidence(cause: str, account: Account, whole_ns: int) -> str:
    blame = account.blames[cause]
    lost = (
        f"{percent(blame.time_ns / whole_ns)} of the "
        f"{'steady state' if account.has_loop else 'time'} ({duration(blame.time_ns)})"
    )
    each_ns, calls = blame.time_ns // max(1, blame.gaps), _calls(blame)
    if cause == "transfer_bound":
        rate = account.copied_bytes * 1e9 / max(1, account.copying_ns)
        moved = f" Its large copies move {size(account.copied_bytes)} at {size(rate)}/s." * bool(account.copied_bytes)
        return f"The GPU waits for copies between host and device for {lost}.{moved}"
    if cause == "allocation_in_loop":
        return f"The GPU waits for {' and '.join(calls[:2])} for {lost}, over {blame.names.total():,} calls."
    if cause == "sync_in_loop":
        host = " The host works meanwhile, as on the next batch; that could overlap." * (each_ns > _HOST_WORK_NS)
        return (
            f"{calls[0]} drains the GPU's queue {blame.gaps:,} times. "
            f"It then idles for {duration(each_ns)} each time, {lost}.{host}"
        )
    if cause == "launch_bound":
        kernels = f"{account.launches:,} kernels of typically {duration(account.typical_ns)}"
        return (
            f"Between {kernels} lie {blame.gaps:,} gaps of {duration(each_ns)}, "
            f"{lost}. Tracing itself widens such gaps."
        )
    doing = "outside the GPU's API" if account.has_calls else "on the host; this trace has no API calls to say more"
    return f"The GPU idles {amount(blame.gaps, 'time')} for {duration(each_ns)}, {lost}. That time is spent {doing}."
