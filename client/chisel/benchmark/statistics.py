"""Whether one side is faster, in one case and over all of them."""

import math
import statistics
from collections.abc import Sequence

from chisel.model.bench import Speedup
from chisel_agent import t_test


def log_ratios(theirs_ns: Sequence[int], ours_ns: Sequence[int]) -> list[float]:
    return [math.log(theirs / ours) for theirs, ours in zip(theirs_ns, ours_ns, strict=True)]


def judge(logs: Sequence[float], margin: float) -> Speedup:
    return Speedup(*t_test.judge(logs, margin))


def overall(each_case: Sequence[Sequence[float]], margins: Sequence[float]) -> Speedup:
    """Returns the geometric mean. `faster` needs half of the cases to be faster and none to be slower."""
    whole = judge([statistics.fmean(trial) for trial in zip(*each_case, strict=True)], statistics.fmean(margins))
    verdicts = [judge(logs, margin).verdict for logs, margin in zip(each_case, margins, strict=True)]
    is_mixed = {"faster": "slower", "slower": "faster"}.get(whole.verdict) in verdicts
    is_mixed |= whole.verdict == "same" and bool({"faster", "slower"} & set(verdicts))
    is_lopsided = whole.verdict == "faster" and verdicts.count("faster") < len(verdicts) / 2
    return (
        Speedup("inconclusive", whole.ratio, whole.low, whole.high, whole.p_value) if is_mixed or is_lopsided else whole
    )
