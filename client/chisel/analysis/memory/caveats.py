"""What a recording leaves out, in words."""

from collections import Counter
from collections.abc import Iterator

from chisel.model.memory_trace import Recording
from chisel.model.units import amount

_REASONS = {
    "kernel": "do not fit --kernel",
    "range": "are outside --range",
    "delay": "came before --delay",
    "launches": "are past --launches",
    "sample": "are between the samples",
    "graph": "are in CUDA graphs",
    "waits": "wait for a peer or the host",
    "size": "came after the recording's size limit (narrow it with --launches, --sample or --kernel)",
    "failed": "could not be traced",
    "crashed": "crashed, or followed a crash",
}
_UNSEEN = {"tma": "TMA bulk copies", "texture": "textures or surfaces"}


def of(recording: Recording) -> Iterator[str]:
    passed = sum(recording.passed.values(), Counter[str]())
    del passed["off"]  # no tool asked for accesses
    if passed:
        whole = f"{'' if recording.is_whole else 'at least '}{len(recording.launches) + passed.total():,}"
        reasons = "; ".join(f"{count:,} {_REASONS.get(why, why)}" for why, count in passed.most_common())
        yield f"The memory figures cover {len(recording.launches):,} of {whole} launches: {reasons}."
    for unseen, words in _UNSEEN.items():
        if kernels := {launch.kernel for launch in recording.launches if launch.unseen == unseen}:
            yield f"{amount(len(kernels), 'kernel')} used {words}, which the tracer cannot see. Figures are too low."
    if cut := sum(not {"instructions", "ranges"}.isdisjoint(launch.cut) for launch in recording.launches):
        yield f"{amount(cut, 'launch')} touched more than the tracer's tables hold. The figures are too low."
    if bare := [own for own in recording.by_kernel().values() if not any(one.sites or not one.traffic for one in own)]:
        yield (
            f"{amount(len(bare), 'kernel')} came too late in a large recording for lines, heat maps, blocks, reuse "
            "or a trace. --kernel chooses them."
        )
    for problem in recording.problems[:3]:
        yield f"The memory tracer had a problem: {problem.rstrip('.')}."
