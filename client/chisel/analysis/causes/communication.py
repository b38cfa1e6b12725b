"""Causes of a job on several GPUs. The diagnosed rank is the one that spends least time waiting in collectives."""

import statistics
from collections.abc import Callable

from chisel.analysis import source_lines
from chisel.analysis.causes.base import TimelineCause
from chisel.analysis.timeline.gpu_time import GpuTime, RankTime
from chisel.model.kernel_names import short_name
from chisel.model.loop import Collective
from chisel.model.profile import Finding
from chisel.model.units import duration, percent, size

_LEAST_SHARE = 0.1
_SAME_STEP = 0.25  # ranks that wait for each other have steps of about one length

_DATA_PARALLEL = (
    "DDP overlaps its all-reduce only with the backward pass. Give each rank a larger batch, accumulate gradients "
    "under no_sync(), or send them in bfloat16 with bf16_compress_hook."
)
_SHARDED = (
    "FSDP waits for its parameters or gradients. Shard each layer on its own and prefetch the next, communicate in "
    "bfloat16, and shard only within a node (HSDP) if the model fits."
)
_TENSOR_PARALLEL = (
    "Tensor parallelism waits for a collective in each layer. Keep its group within one node and as small as the "
    "model allows, or overlap it with the products (asynchronous tensor parallelism)."
)
_PIPELINE = "Stages wait for each other. Use more micro-batches or an interleaved schedule, and balance the stages."
_EXPERTS = "Overlap the all-to-all with the work of other experts or micro-batches, and keep its group within a node."
_UNKNOWN = (
    "Start collectives early (async_op=True) and compute meanwhile, send fewer bytes, or give each rank more work "
    "between them. NCCL_DEBUG=INFO shows which links they use."
)


def _exposed(time: GpuTime) -> Finding | None:
    if (own := time.own) is None or own.exposed_share < _LEAST_SHARE:
        return None
    exposed_ns = own.steady.exposed_communication_ns
    whole = "each step" if own.rank.step else "the trace"
    evidence = f"For {percent(own.exposed_share)} of {whole} ({duration(exposed_ns)}), only collectives run. "
    evidence += " ".join(_described(one, own) for one in own.collectives[:2] if one.exposed_ns)
    if not time.others:
        evidence += " This includes any wait for a slower rank, which only the other ranks' traces can show."
    return Finding("exposed_communication", evidence, _advice(time, own), round(own.exposed_share * time.whole_ns))


def _described(collective: Collective, own: RankTime) -> str:
    words = f"{collective.name} is exposed for {duration(collective.exposed_ns / own.count)}"
    if collective.total_bytes is None:
        return f"{words}."
    return f"{words}, and moves {size(collective.total_bytes / own.count)} at {size(collective.bytes_per_s)}/s."


def _advice(time: GpuTime, own: RankTime) -> str:
    """Tells the kind of parallelism from the framework's own ranges, the user's code and the main collective."""
    names, main = " ".join(time.names_of("range", "operator")), own.collectives[0].name

    def uses(*words: str) -> bool:
        return any(word in names or source_lines.mentions(word, time.sources) for word in words)

    if main in ("SendRecv", "AllToAll"):
        return _EXPERTS if main == "AllToAll" or uses("all_to_all", "alltoall") else _PIPELINE
    if main != "AllReduce" and uses("FSDP", "FullyShardedDataParallel", "fully_shard"):
        return _SHARDED
    if uses(
        "ModelParallelRegion", "SequenceParallelRegion", "parallelize_module", "tensor_parallel", "vllm::all_reduce"
    ):
        return _TENSOR_PARALLEL
    return _DATA_PARALLEL if uses("DistributedDataParallel") else _UNKNOWN


def _straggler(time: GpuTime) -> Finding | None:
    if (own := time.own) is None or not own.collectives:
        return None
    peers = [one for one in time.others if one.collectives and abs(own.share(one.steady.span_ns) - 1) <= _SAME_STEP]
    if not peers:
        return None

    def usual_ns(of: Callable[[RankTime], int]) -> float:
        return statistics.median(map(of, peers))

    waiting = statistics.median(one.exposed_share for one in peers) - own.exposed_share
    if waiting < _LEAST_SHARE:
        return None
    reasons: dict[str, Callable[[RankTime], int]] = {
        "computes": lambda one: one.steady.compute_ns,
        "waits for its data": lambda one: one.loading_ns,
        "waits for its host": lambda one: one.steady.idle_ns - one.loading_ns,
        "copies": lambda one: one.steady.copy_ns,
    }
    reason = max(reasons, key=lambda words: reasons[words](own) - usual_ns(reasons[words]))
    where = f" on {own.rank.host}" if own.rank.host else ""
    others = f"rank {peers[0].rank.rank}" if len(peers) == 1 else "the others"
    evidence = (
        f"Rank {own.rank.rank}{where} {reason} for {duration(reasons[reason](own))}"
        f"{' of each step' if own.rank.step else ''}, and {others} for {duration(usual_ns(reasons[reason]))}. "
        f"Waiting for it inside collectives takes {percent(waiting)} of the time."
    )
    if reason == "computes":
        name = max(own.kernels_ns, key=lambda name: own.kernels_ns[name] - usual_ns(lambda one: one.kernels_ns[name]))
        evidence += f" The largest difference is in {short_name(name)[:80]}."
    advice = {
        "computes": "Give each rank the same work, as by sorting samples of like length into one step. "
        "If the work is the same, check that GPU's clocks and temperature, and whether another program uses it.",
        "waits for its data": "Give its loader more workers, and check that its shard and its storage are no slower.",
        "waits for its host": "Look for what only this rank does, such as logging or saving, and for busy CPU cores.",
        "copies": "Look for what only this rank copies, and check its PCIe link.",
    }[reason]
    return Finding("straggler", evidence, advice, round(waiting * time.whole_ns))


CAUSES = (
    TimelineCause("exposed_communication", "Exposed communication", _exposed),
    TimelineCause("straggler", "Straggler", _straggler),
)
