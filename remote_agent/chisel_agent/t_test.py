"""Whether one side is faster: a paired t-test on the logarithms of the trials' ratios. The client uses it too."""

from __future__ import annotations

import math
import statistics
from typing import NamedTuple, Sequence

_CONFIDENCE = 0.95


class Verdict(NamedTuple):
    verdict: str
    ratio: float
    low: float | None = None
    high: float | None = None
    p_value: float | None = None


def judge(logs: Sequence[float], margin: float) -> Verdict:
    """Compares two sides. Two processes can differ by up to `margin` in a way that trials do not average out.

    So the whole interval must lie beyond the margin. An interval within twice the margin means `same`.
    """
    mean, count = statistics.fmean(logs), len(logs)
    if count < 2:
        return Verdict("inconclusive", math.exp(mean))
    error = statistics.stdev(logs) / math.sqrt(count)
    reach, bound = t_quantile(_CONFIDENCE, count - 1) * error, math.log1p(margin)
    low, high = mean - reach, mean + reach
    is_same = -2 * bound < low and high < 2 * bound
    verdict = "faster" if low > bound else "slower" if high < -bound else "same" if is_same else "inconclusive"
    p_value = 1 - t_within(abs(mean) / error, count - 1) if error else float(mean == 0)
    return Verdict(verdict, math.exp(mean), math.exp(low), math.exp(high), max(0.0, p_value))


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
