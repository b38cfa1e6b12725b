"""Whether one side is faster: a paired t-test on the logarithms of the trials' ratios."""

import math
import statistics
from collections.abc import Sequence

from chisel.model.bench import Speedup

_CONFIDENCE = 0.95


def log_ratios(theirs_ns: Sequence[int], ours_ns: Sequence[int]) -> list[float]:
    return [math.log(theirs / ours) for theirs, ours in zip(theirs_ns, ours_ns, strict=True)]


def judge(logs: Sequence[float], margin: float) -> Speedup:
    """Compares two sides. Two processes can differ by up to `margin` in a way that trials do not average out.

    So the whole interval must lie beyond the margin. An interval within twice the margin means `same`.
    """
    mean, count = statistics.fmean(logs), len(logs)
    if count < 2:
        return Speedup("inconclusive", math.exp(mean))
    error = statistics.stdev(logs) / math.sqrt(count)
    reach, bound = t_quantile(_CONFIDENCE, count - 1) * error, math.log1p(margin)
    low, high = mean - reach, mean + reach
    is_same = -2 * bound < low and high < 2 * bound
    verdict = "faster" if low > bound else "slower" if high < -bound else "same" if is_same else "inconclusive"
    p_value = 1 - t_within(abs(mean) / error, count - 1) if error else float(mean == 0)
    return Speedup(verdict, math.exp(mean), math.exp(low), math.exp(high), max(0.0, p_value))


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


def t_within(t: float, freedom: int) -> float:
    """The chance that Student's t lies within -t and t. For whole degrees of freedom it is a finite sum."""
    angle = math.atan(t / math.sqrt(freedom))
    is_odd, total = freedom % 2, 0.0
    term = math.cos(angle) if is_odd else 1.0
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if is_odd else math.sin(angle) * total


def t_quantile(confidence: float, freedom: int) -> float:
    low, high = 0.0, 1000.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if t_within(middle, freedom) < confidence else (low, middle)
    return high
