"""Sorting, grouping and uniting whole columns of a trace at once, since it may have millions of events."""

from array import array
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.int64]
Mask = NDArray[np.bool_]
_ROOM = 1 << 62


def view(values: "array[int]") -> Column:
    """Returns a view without copying, so `values` cannot grow while the view exists."""
    return np.frombuffer(values, np.int64)


def joined(parts: Iterable["array[int] | Column"]) -> Column:
    return np.concatenate([np.empty(0, np.int64), *parts])


def extend(values: "array[int]", more: Column) -> None:
    values.frombytes(np.ascontiguousarray(more, np.int64).view(np.uint8).data)


def rows(*columns: NDArray[Any]) -> Iterator[tuple[int, ...]]:
    """Yields rows of Python numbers, which neither overflow nor upset JSON."""
    return zip(*(column.tolist() for column in columns), strict=True)


def running(values: NDArray[Any]) -> Column:
    """Returns the cumulative sums, from 0 to the total."""
    sums = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=sums[1:])
    return sums


def ascending(values: Column) -> Column:
    return np.sort(values, kind="stable")  # the quickest on times, which are mostly in order already


def ordered(first: Column, *others: Column) -> Column:
    """Returns the indices that sort the rows as tuples. Later columns are used only for the few ties in the first."""
    order = np.argsort(first, kind="stable")
    is_new = changes(first[order])
    if others and not is_new.all():
        is_tied = ~(is_new & np.append(is_new[1:], True))
        tied = order[is_tied]
        order[is_tied] = tied[np.lexsort([column[tied] for column in (*reversed(others), first)])]
    return order


def changes(values: NDArray[Any]) -> Mask:
    """Where each run of equal values begins."""
    is_new = np.ones(len(values), np.bool_)
    is_new[1:] = values[1:] != values[:-1]
    return is_new


def distinct(*columns: Column) -> tuple[Column, Column]:
    """Numbers distinct rows by first appearance. Returns the index of each first one, and every row's number."""
    keys, count = np.zeros(len(columns[0]), np.int64), 1
    if len(keys):
        for column in columns:
            least = int(column.min())
            width = int(column.max()) - least + 1
            if count * width > _ROOM:
                keys, count = _ranks(keys)
            if count * width > _ROOM:
                (column, width), least = _ranks(column), 0
            if width > 1:
                keys, count = keys * width + (column - least), count * width
    if count > len(keys):
        keys, count = _ranks(keys)
    firsts = np.full(count, len(keys))
    np.minimum.at(firsts, keys, np.arange(len(keys)))
    firsts = np.sort(firsts[firsts < len(keys)])
    numbers = np.empty(count, np.int64)
    numbers[keys[firsts]] = np.arange(len(firsts))
    return firsts, numbers[keys]


def _ranks(values: Column) -> tuple[Column, int]:
    different, ranks = np.unique(values, return_inverse=True)
    return ranks, len(different)


def members(numbers: Column) -> Iterator[tuple[int, Column]]:
    """Yields each of these small numbers with the indices at which it occurs, in order of first appearance."""
    narrow = numbers.astype(np.min_scalar_type(numbers.max(initial=0)))  # up to 16 bits are sorted by radix
    order, counts = np.argsort(narrow, kind="stable"), np.bincount(numbers)
    edges, present = running(counts), np.flatnonzero(counts)
    present = present[np.argsort(order[edges[present]])]
    for number, first, last in rows(present, edges[present], edges[present + 1]):
        yield number, order[first:last]


def totals(numbers: Column, values: Column, count: int) -> Column:
    """The sum for each number. bincount would add them as floats."""
    sums = np.zeros(count, np.int64)
    np.add.at(sums, numbers, values)
    return sums


def greatest(values: Column, firsts: Column) -> Column:
    """Returns the index of the first maximum in each of the segments that begin at `firsts`."""
    peaks = np.repeat(np.maximum.reduceat(values, firsts), np.diff(firsts, append=len(values)))
    places = np.flatnonzero(values == peaks)
    return places[np.searchsorted(places, firsts)]


def median(values: Column) -> float:
    """Returns 0 for an empty column."""
    middle = [(len(values) - 1) // 2, len(values) // 2]
    return sum(map(int, np.sort(values)[middle])) / 2 if len(values) else 0


def united(starts: Column, ends: Column) -> tuple[Column, Column]:
    """Returns the union of the spans, in order. Sorting starts and ends separately does not change the union."""
    starts, ends = ascending(starts), ascending(np.maximum(starts, ends))
    is_first = np.ones(len(starts), np.bool_)
    is_first[1:] = starts[1:] > ends[:-1]
    return starts[is_first], ends[np.roll(is_first, -1)]


def innermost(starts: Column, ends: Column, moments: Column) -> Column:
    """Of spans that nest, returns the index of the innermost one around each moment, or -1."""
    order = ordered(starts, -ends)
    starts, ends = starts[order], np.append(ends[order], 0)  # the last is what -1 points at
    parents = np.arange(-1, len(starts))
    parents[-1] = -1

    def climb(places: Column, times: Column) -> Column:
        """Moves each place outwards, until its span is still open at that time."""
        pending = np.flatnonzero((places >= 0) & (ends[places] <= times))
        while len(pending):
            places[pending] = parents[places[pending]]
            pending = pending[(places[pending] >= 0) & (ends[places[pending]] <= times[pending])]
        return places

    climb(parents[:-1], starts)
    return np.append(order, -1)[climb(np.searchsorted(starts, moments, "right") - 1, moments)]
