"""Whole numbers straight from the pages of an SQLite table, a column at a time.

SQLite hands Python a row at a time, which for a million launches takes longer than all the rest of an analysis.
The layout is that of https://sqlite.org/fileformat2.html. Whatever is not plain, damage too, is left to SQLite.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from chisel.model.columns import Column, running

NULL = -(1 << 63)
_INTERIOR, _LEAF = 5, 13
_BATCH_BYTES = 2 << 20
_MOST_COLUMNS = 126  # with more, the length of a record's header takes a second byte
_CELL_RESERVE = 35  # a record that leaves less of its page spills into other pages
# By serial type: NULL, six widths of integer, a float, the constants 0 and 1, two unused, then blobs and texts.
_WIDTHS = bytes([0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0, *((kind - 12) // 2 for kind in range(12, 256))])
_WHOLE = bytes([0, 1, 2, 3, 4, 5, 6, 8, 9])
_CONSTANTS = np.array([NULL, 0, 0, 0, 0, 0, 0, 0, 0, 1])


class NotPlain(Exception):
    """The table needs SQLite's own reader from here on. The rows that were already returned are valid."""


def batches(path: Path, root: int, width: int, wanted: list[int]) -> Iterator[list[Column]]:
    """The `wanted` columns of the table of `width` columns whose first page is `root`, in the order of its rows."""
    with path.open("rb", buffering=0) as file:
        page_bytes, reserved = struct.unpack_from(">H2xB", file.read(21), 16)
        if reserved or width > _MOST_COLUMNS:
            raise NotPlain
        page_bytes = 65536 if page_bytes == 1 else page_bytes
        pages = []
        try:
            for page in _leaves(file, root, page_bytes):
                pages.append(page)
                if len(pages) * page_bytes >= _BATCH_BYTES:
                    yield _columns(pages, width, wanted)
                    pages.clear()
            if pages:
                yield _columns(pages, width, wanted)
        except (IndexError, struct.error) as error:
            raise NotPlain from error


def _leaves(file: BinaryIO, root: int, page_bytes: int) -> Iterator[bytes]:
    waiting, seen = [root], set()
    while waiting:
        number = waiting.pop()
        if number in seen or number < 2:
            raise NotPlain
        seen.add(number)
        file.seek((number - 1) * page_bytes)
        page = file.read(page_bytes)
        if len(page) < page_bytes or page[0] not in (_INTERIOR, _LEAF):
            raise NotPlain
        if page[0] == _LEAF:
            yield page
        else:
            count, last = struct.unpack_from(">H3xI", page, 3)
            cells = struct.unpack_from(f">{count}H", page, 12)
            waiting += [last, *(int.from_bytes(page[cell : cell + 4]) for cell in reversed(cells))]


def _columns(pages: list[bytes], width: int, wanted: list[int]) -> list[Column]:
    page_bytes, whole = len(pages[0]), b"".join([*pages, bytes(8)])
    data = np.frombuffer(whole, np.uint8)
    cells = _cells(np.frombuffer(whole, ">u2"), len(pages), page_bytes)
    headers, lengths = _records(data, cells)
    kinds = np.ascontiguousarray(_at_every_byte(whole, f"V{width}")[headers + 1].view(np.uint8).reshape(-1, width).T)
    widths = np.frombuffer(kinds.tobytes().translate(_WIDTHS), np.uint8).reshape(kinds.shape)
    if (
        (data[headers] != width + 1).any()
        or (widths.sum(axis=0, dtype=np.uint16) + width + 1 != lengths).any()
        or (lengths > page_bytes - _CELL_RESERVE).any()
        or kinds.max(initial=0) >= 0x80
        or kinds[wanted].tobytes().translate(None, _WHOLE)
    ):
        raise NotPlain
    found, offsets = {}, np.full(len(cells), width + 1, np.uint16)
    for column in range(max(wanted) + 1):
        if column in wanted:
            found[column] = _values(whole, headers + offsets, kinds[column], widths[column])
        offsets += widths[column]
    return [found[column] for column in wanted]


def _cells(halves: NDArray[np.uint16], count: int, page_bytes: int) -> Column:
    """Where each row begins. A page's header has their count at byte 3, and their places from byte 8."""
    pages = np.arange(count) * page_bytes
    counts = (halves[pages // 2 + 1].astype(np.int64) & 0xFF) << 8 | halves[pages // 2 + 2] >> 8
    if counts.max() > page_bytes // 4:
        raise NotPlain
    before = running(counts)
    places = halves[np.repeat(pages // 2 + 4 - before[:-1], counts) + np.arange(before[-1])]
    if int(places.max(initial=0)) >= page_bytes:
        raise NotPlain
    cells: Column = np.repeat(pages, counts) + places
    return cells


def _records(data: NDArray[np.uint8], cells: Column) -> tuple[Column, Column]:
    """Where each record begins, and its length. That and the row's id precede it, at seven bits a byte."""
    first = data[cells].astype(np.int64)
    is_long = first >= 0x80
    lengths = np.where(is_long, (first & 0x7F) << 7 | data[cells + 1], first)
    at = cells + 1 + is_long
    for _ in range(8):
        if not (goes_on := data[at] >= 0x80).any():
            break
        at += goes_on
    return at + 1, lengths


def _values(whole: bytes, places: Column, kinds: NDArray[np.uint8], widths: NDArray[np.uint8]) -> Column:
    widest = widths.max(initial=0)
    if widest == 0:
        return _CONSTANTS.take(kinds)
    values: Column = _at_every_byte(whole, "i1" if widest == 1 else ">i8")[places].astype(np.int64)
    if widest > 1:
        values >>= 64 - 8 * widths
    return values if widths.all() else np.where(widths, values, _CONSTANTS.take(kinds))


def _at_every_byte(whole: bytes, kind: str) -> NDArray[Any]:
    return np.ndarray(len(whole) - np.dtype(kind).itemsize + 1, kind, whole, strides=1)
