"""Which variants to build on, and when to stop. Pure functions."""

from chisel.model.search import Variant

_LEAST_GAIN = 1.01
_NEAR_FLOOR_PCT = (100 / 1.1, 115)  # far above 100, the floor does not describe this kernel


def ranked(variants: list[Variant]) -> list[Variant]:
    """The correct ones that have a speedup, fastest first. Only a `faster` one comes before the original."""
    timed = [variant for variant in variants if variant.speedup is not None]
    return sorted(timed, key=lambda one: (one.verdict != "faster", one.parent is not None, -(one.speedup or 0)))


def parents(variants: list[Variant], width: int) -> list[Variant]:
    """The fastest; then the fastest with each other bottleneck; then the next fastest; then the fastest again."""
    order = ranked(variants)
    firsts = {variant.bottleneck: variant for variant in reversed(order)}.values()
    chosen = [variant for variant in order if variant in firsts] + [
        variant for variant in order if variant not in firsts
    ]
    return (chosen + order[:1] * width)[:width]


def rounds_without_gain(variants: list[Variant]) -> int:
    best, gained_in = 1.0, 0
    for variant in variants:
        if variant.verdict == "faster" and (variant.speedup or 0) > best * _LEAST_GAIN:
            best, gained_in = variant.speedup or best, variant.round
    return variants[-1].round - gained_in


def is_near_floor(variant: Variant) -> bool:
    return _NEAR_FLOOR_PCT[0] <= (variant.share_of_peak_pct or 0) <= _NEAR_FLOOR_PCT[1]
