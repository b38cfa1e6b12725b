"""Atomics that queue on a few addresses."""

from collections.abc import Iterator

from chisel.analysis.causes.base import CandidateFinding, KernelCause
from chisel.analysis.kernel import sass
from chisel.analysis.kernel.launch_counters import LaunchCounters
from chisel.analysis.source_lines import by_instruction


def _atomics(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    advice = (
        "Combine first, within the warp or the block, and add once for all; "
        "or keep several copies of the counters and sum them at the end."
    )
    busiest, mean = kernel.share("atomic"), kernel.share("mean_atomic")
    if busiest >= 0.2 and busiest >= 4 * mean:
        evidence = (
            "Atomics queue on a few addresses: the busiest L2 slice has "
            f"{busiest / max(mean, 0.001):.0f}x the mean load of them."
        )
        yield CandidateFinding(
            "atomic_contention",
            kernel.bounded(1 - mean / busiest, kernel.share("dram"), kernel.arithmetic),
            evidence,
            advice,
        )
        return
    repeats = kernel["shared_atomic_retries"] + kernel["atomic_wavefronts"]
    first_tries = kernel["shared_atomics"] - kernel["shared_atomic_retries"]
    if (
        first_tries > 0
        and repeats >= 2 * first_tries
        and kernel.share("stall_shared") + kernel.share("stall_queue") >= 0.3
    ):
        evidence = (
            f"A warp's atomic on shared memory takes {1 + repeats / first_tries:.1f} turns, "
            "because its lanes hit the same addresses."
        )
        yield CandidateFinding(
            "atomic_contention",
            kernel.bounded(repeats / (repeats + first_tries), kernel.share("dram")),
            evidence,
            advice,
        )


CAUSES = (KernelCause("atomic_contention", "Atomic contention", _atomics, by_instruction(opcodes=sass.ATOMIC)),)
