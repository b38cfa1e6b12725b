"""Causes that leave the GPU idle between kernels. timeline/gaps.py divides the idle time among them."""

from collections.abc import Callable

from chisel.analysis import source_lines
from chisel.analysis.causes.base import TimelineCause
from chisel.analysis.source_lines import Sources
from chisel.analysis.timeline.gpu_time import Blame, GpuTime
from chisel.analysis.timeline.kernel_kinds import JAX, PYTORCH
from chisel.model.profile import Finding, Source
from chisel.model.units import amount, duration, percent, size

HOST_WORK_NS = 500_000  # a longer gap is more than the cost of a call
_LEAST_SHARE = 0.15
_LEAST_SHARE_WITHOUT_LOOP = 0.5  # every program has to get its data in and out
_USUALLY = 0.5  # times in a step
_NEEDS_A_SIZE = r"\.(nonzero|masked_select|argwhere)\(|torch\.where\((?:[^(),]|\([^()]*\))*\)"

_Words = Callable[[GpuTime, Blame], tuple[str, str]]  # gives the evidence and the advice
_LineFinder = Callable[[GpuTime, Blame], Source | None]


def _cause(name: str, title: str, words: _Words, *finders: _LineFinder) -> TimelineCause:
    """The first of the `finders` that has an answer gives the line."""

    def detect(time: GpuTime) -> Finding | None:
        if (blame := time.blames.get(name)) is None:
            return None
        if not time.loop and "EventSynchronize" in "".join(_commonest(blame)[:1]):
            return None  # a benchmark waits for the event that times each launch, on purpose
        least = _LEAST_SHARE if time.has_loop else _LEAST_SHARE_WITHOUT_LOOP
        is_largest = blame is max(time.blames.values(), key=lambda other: other.time_ns)
        is_idle = time.idle_ns >= max(least, 2 * _LEAST_SHARE) * time.whole_ns
        if blame.time_ns >= least * time.whole_ns or (is_largest and is_idle):
            return Finding(name, *words(time, blame), blame.time_ns)
        return None

    def find_line(time: GpuTime) -> Source | None:
        return next(filter(None, (find(time, time.blames[name]) for find in finders)), None)

    return TimelineCause(name, title, detect, find_line)


def _in_the_gaps(time: GpuTime, blame: Blame) -> Source | None:
    return time.lines.in_gaps(blame.gaps)[0] if time.lines else None


def _where_the_host_is(time: GpuTime, blame: Blame) -> str | None:
    source, share = time.lines.in_gaps(blame.gaps) if time.lines else (None, 0.0)
    if source is None:
        return None
    deeper = f", and longest in {source.library}" if source.library else ""
    return f"For {percent(share)} of that, the host is on {source.file}:{source.line}{deeper}."


def _by_name(find: Callable[[str, Sources], Source | None]) -> _LineFinder:
    return lambda time, blame: find(_commonest(blame)[0], time.sources) if blame.names else None


def _commonest(blame: Blame) -> list[str]:
    return sorted(blame.names, key=lambda call: ("Free" in call, -blame.names[call]))


def _gap_ns(blame: Blame) -> int:
    return blame.time_ns // max(1, blame.count)


def _transfers(time: GpuTime, blame: Blame) -> tuple[str, str]:
    evidence = f"The GPU waits for copies between host and device for {time.describe(blame.time_ns)}."
    if time.copied_bytes:
        rate = time.copied_bytes * 1e9 / max(1, time.copying_ns)
        evidence += f" Its large copies move {size(time.copied_bytes)} at {size(rate)}/s."
    how = "from pinned memory, on a second stream, while kernels run"
    if time.framework == PYTORCH:
        how = "from pinned memory (pin_memory=True), with .to(device, non_blocking=True)"
    return evidence, f"Keep the data on the GPU between steps. What must move should go in few large copies {how}."


def _allocations(time: GpuTime, blame: Blame) -> tuple[str, str]:
    calls = " and ".join(_commonest(blame)[:2])
    evidence = f"The GPU waits for {calls} for {time.describe(blame.time_ns)}, over {blame.names.total():,} calls."
    if time.framework == PYTORCH:
        return evidence, (
            "Drop torch.cuda.empty_cache() from the loop. If there is none, memory is nearly full or fragmented: "
            "try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        )
    return evidence, "Allocate once, before the loop, or use a pool (cudaMallocAsync)."


def _allocation_line(time: GpuTime, blame: Blame) -> Source | None:
    if time.framework == PYTORCH:
        return source_lines.only_match(r"\bempty_cache\(", time.sources)
    return _by_name(source_lines.call_in_loop)(time, blame)


def _waits_for_sizes(time: GpuTime) -> bool:
    return 2 * time.size_syncs > time.syncs


def _syncs(time: GpuTime, blame: Blame) -> tuple[str, str]:
    if time.loop and time.loop.syncs:
        evidence = (
            f"The host waits for the GPU {amount(max(1, round(time.loop.syncs)), 'time')} in each step, so it never "
            f"gets ahead with its {time.loop.launches:,.0f} launches. The GPU idles for {time.describe(blame.time_ns)}."
        )
    else:
        evidence = f"{_commonest(blame)[0]} drains the GPU's queue {blame.count:,} times. "
        evidence += f"It then idles for {duration(_gap_ns(blame))} each time, {time.describe(blame.time_ns)}."
        if _gap_ns(blame) > HOST_WORK_NS:
            evidence += " The host works meanwhile, as on the next batch; that could overlap."
    counted = time.lines.syncs() if time.lines else {}
    if len(by_line := [(one, count) for one, count in counted.items() if count >= _USUALLY]) > 1:
        counts = (f"{count:,g} on {one.library or f'{one.file}:{one.line}'}" for one, count in by_line[:3])
        evidence += f" Its waits are {', '.join(counts)}."
    if _waits_for_sizes(time):
        return evidence + " Most of the waits are for a result's size.", (
            "torch.where(condition), nonzero() and indexing with a mask all wait like that. Keep the shapes fixed "
            "instead: multiply by the mask, or sort once and run all groups in one batched product."
        )
    advice = "Let the host run ahead: read results and synchronise every so many steps, not in each."
    if time.framework == PYTORCH:
        advice += " Look for .item(), .cpu(), print and conditions on tensors."
    return evidence, advice


def _sync_line(time: GpuTime, blame: Blame) -> Source | None:
    if time.lines:
        return time.lines.waiting_before(blame.gaps) or next(iter(time.lines.syncs()), None)
    if _waits_for_sizes(time):
        return source_lines.only_match(_NEEDS_A_SIZE, time.sources)
    return _by_name(source_lines.call_in_loop)(time, blame)


def _launches(time: GpuTime, blame: Blame) -> tuple[str, str]:
    kernels = f"{time.launches:,} kernels of typically {duration(time.typical_ns)}"
    evidence = f"Between {kernels} lie {blame.count:,} gaps of {duration(_gap_ns(blame))}, "
    if time.loop:
        kernels = f"{time.loop.launches:,.0f} kernels of typically {duration(time.typical_ns)}"
        evidence = f"A step launches {kernels}, and the host cannot keep up. The gaps between them are "
    evidence += f"{time.describe(blame.time_ns)}."
    if not (time.loop and time.loop.untraced_step_ns):
        evidence += " Tracing itself widens such gaps."
    # A graph cannot capture a wait, but one at the end of each step can stay outside it.
    may_capture = not (time.loop and (time.loop.syncs or 0) > 2) and not time.size_syncs
    if time.framework == JAX:
        return evidence, "Put the whole step under one jax.jit, with jax.lax.scan for its loops."
    if time.is_within("transformers/generation/") and time.is_compiled:
        return evidence, "The model is compiled, and generate's own work remains. Generate for several prompts at once."
    if time.is_within("transformers/generation/"):
        return evidence, (
            'Pass cache_implementation="static" to generate, which then compiles a token and replays it as one CUDA '
            "graph. Or generate for several prompts at once."
        )
    if time.is_compiled:
        graph = ', or mode="reduce-overhead", which replays the compiled code as a CUDA graph' if may_capture else ""
        return evidence, f"Do more in each launch: use larger batches{graph}."
    if time.framework == PYTORCH:
        graph = ' With mode="reduce-overhead" it replays the step as one CUDA graph.' if may_capture else ""
        return evidence, f"Do more in each launch: use larger batches, or torch.compile.{graph}"
    graph = ", or replay many steps as one CUDA graph" if may_capture else ""
    return evidence, f"Do more in each launch, by fusing kernels or batching{graph}."


def _host_work(time: GpuTime, blame: Blame) -> tuple[str, str]:
    how_often = amount(blame.count, "time")
    if time.loop and blame.count >= time.loop.steps:
        how_often = f"{amount(round(blame.count / time.loop.steps), 'time')} in each step"
    evidence = f"The GPU idles {how_often} for {duration(_gap_ns(blame))}, "
    evidence += f"{time.describe(blame.time_ns)}. "
    advice = "Take that work out of the loop, move it to the GPU, or overlap it in another thread or process."
    if time.is_within("transformers/generation/") and "transformers/" in (_where_the_host_is(time, blame) or ""):
        advice = "That is generate's own work for each token. Generate for several prompts at once."
    if on_line := _where_the_host_is(time, blame):
        return evidence + on_line, advice
    if time.host_work:
        name, share = time.host_work
        return f"{evidence}For {percent(share)} of that, the host is in {name[:100]}.", advice
    doing = "outside the GPU's API" if time.has_calls else "on the host; this trace has no API calls to say more"
    return (
        f"{evidence}That time is spent {doing}.",
        f"{advice} NVTX ranges, or operators under --torch, show what it is.",
    )


def _loading(time: GpuTime, blame: Blame) -> tuple[str, str]:
    loaders = "".join(name for name in time.names_of("range") if "DataLoader" in name)
    loaders += "".join(frame.function for frame in time.frames if not frame.is_users)
    evidence = f"The GPU waits for the next batch for {time.describe(blame.time_ns)}."
    if on_line := _where_the_host_is(time, blame):
        evidence += f" {on_line}"
    if "_SingleProcess" in loaders:
        return f"{evidence} The DataLoader has no workers, so it prepares each batch in the main process.", (
            "Give the DataLoader num_workers, up to about the number of cores, with pin_memory=True."
        )
    cheaper = "make each sample cheaper: store it decoded, or decode and augment on the GPU"
    if "_MultiProcessing" in loaders:
        return f"{evidence} The DataLoader's workers do not keep up.", f"Raise num_workers, or {cheaper}."
    if not time.has_loader_ranges:
        evidence += " That is inferred: each of these pauses ends with a copy to the GPU."
    if source_lines.mentions(r"\bDataLoader\(", time.sources):
        return evidence, f"Raise the DataLoader's num_workers, and set pin_memory=True. Past the cores, {cheaper}."
    return evidence, f"Prepare the next batches in other processes while the GPU works, or {cheaper}."


def _compiling(time: GpuTime, blame: Blame) -> tuple[str, str]:
    evidence = f"torch.compile is still compiling after the warm-up, for {time.describe(blame.time_ns)}."
    advice = "For a shape, pad it or mark it with torch._dynamo.mark_dynamic; for a Python number, pass a tensor."
    for source, reason in time.lines.recompiles[:1] if time.lines else ():
        return f"{evidence} For the code from {source.file}:{source.line} on, this check fails: {reason}.", advice
    return evidence, f"Run with TORCH_LOGS=recompiles to see what changes. {advice}"


def _matching(pattern: str) -> _LineFinder:
    return lambda time, blame: source_lines.only_match(pattern, time.sources)


CAUSES = (
    _cause("transfer_bound", "Transfer bound", _transfers, _in_the_gaps, _by_name(source_lines.call_in_loop)),
    _cause("allocation_in_loop", "Allocation in loop", _allocations, _allocation_line, _in_the_gaps),
    _cause("sync_in_loop", "Sync in loop", _syncs, _sync_line),
    _cause("launch_bound", "Launch bound", _launches, _in_the_gaps, _by_name(source_lines.launch_in_loop)),
    _cause("host_bound", "Host bound", _host_work, _in_the_gaps, _by_name(source_lines.launch_in_loop)),
    _cause("data_loading", "Waiting for data", _loading, _matching(r"\bDataLoader\("), _in_the_gaps),
    _cause("recompilation", "Recompilation", _compiling, _in_the_gaps, _matching(r"\btorch\.compile\b")),
)
