"""Opens a user's SQLite file without changing it."""

import contextlib
import itertools
import sqlite3
import struct
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from chisel.errors import InputError
from chisel.model.columns import Column, view
from chisel.profilers.formats import sqlite_pages as pages

MAGIC = b"SQLite format 3\0"
_BATCH_ROWS = 20_000
_LONGEST_VALUE_BYTES = 256 << 20
# A view is a program, and may never end. Joining every row of a file to a dozen others takes far fewer steps.
_STEPS_FOR_A_BYTE, _STEPS_BETWEEN_LOOKS = 1000, 100_000


class Database:
    def __init__(self, path: Path, connection: sqlite3.Connection, size_bytes: int) -> None:
        self.path, self._connection = path, connection
        self._size_bytes = size_bytes
        self.tables = {name for (name,) in self.query("SELECT name FROM sqlite_master")}

    def query(self, sql: str, *values: object) -> Iterator[Any]:
        rows = self._connection.execute(sql, values)
        yield from itertools.islice(rows, self._size_bytes)
        if next(rows, None):
            raise sqlite3.DataError("it gives more rows than it has bytes")

    def rows(self, table: str, *columns: str, optional: tuple[str, ...] = ()) -> Iterator[Any]:
        """Nothing if the table is absent: nsys creates one only when it has rows."""
        if table not in self.tables:
            return iter(())
        return self.query(self._selection(table, columns, optional))

    def integers(self, table: str, *columns: str, optional: tuple[str, ...] = ()) -> Iterator[list[Column]]:
        """The same in batches of columns, with pages.NULL for None."""
        if table not in self.tables:
            return
        done = 0
        with contextlib.suppress(pages.NotPlain):
            for batch in self._from_pages(table, columns, optional):
                done += len(batch[0])
                yield batch
            return
        rows = self.query(f"{self._selection(table, columns, optional)} NOT INDEXED LIMIT -1 OFFSET {done}")
        while some := list(itertools.islice(rows, _BATCH_ROWS)):
            yield [
                view(array("q", [pages.NULL if cell is None else cell for cell in own]))
                for own in zip(*some, strict=True)
            ]

    def _from_pages(self, table: str, columns: tuple[str, ...], optional: tuple[str, ...]) -> Iterator[list[Column]]:
        described = list(self.query(f'PRAGMA table_info("{table}")'))
        places = {name.lower(): place for place, name, *_ in described}
        names = [name.lower() for name in (*columns, *optional)]
        (root,) = next(self.query("SELECT rootpage FROM sqlite_master WHERE name = ?", table))
        # The pages cannot be read directly if a key may be the row id, which is stored apart, or if there is a log.
        if (
            any(row[-1] for row in described)
            or _log(self.path).exists()
            or not places.keys() >= {*names[: len(columns)]}
        ):
            raise pages.NotPlain
        present = [name for name in names if name in places]
        for batch in pages.batches(self.path, root or 0, len(described), [places[name] for name in present]):
            found = dict(zip(present, batch, strict=True))
            yield [found[name] if name in found else np.full(len(batch[0]), pages.NULL) for name in names]

    def _selection(self, table: str, columns: tuple[str, ...], optional: tuple[str, ...]) -> str:
        present = {row[1].lower() for row in self.query(f'PRAGMA table_info("{table}")')}
        chosen = [f"[{name}]" for name in columns] + [
            f"[{name}]" if name.lower() in present else "NULL" for name in optional
        ]
        return f'SELECT {", ".join(chosen)} FROM "{table}"'


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Database]:
    _check_length(path)
    # `immutable` needs no lock files beside it, but would not see a write-ahead log.
    mode = "mode=ro" if _log(path).exists() else "immutable=1"
    size_bytes = sum(part.stat().st_size for part in (path, _log(path)) if part.exists())
    looks, most_looks = itertools.count(), size_bytes * _STEPS_FOR_A_BYTE // _STEPS_BETWEEN_LOOKS
    try:
        with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(size_bytes, _LONGEST_VALUE_BYTES))
            connection.set_progress_handler(lambda: next(looks) > most_looks, _STEPS_BETWEEN_LOOKS)
            yield Database(path, connection, size_bytes)
    except (sqlite3.Error, UnicodeError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
            if next(looks) <= most_looks:
                raise KeyboardInterrupt from None  # sqlite3 swallows one that arrives in the handler
            raise InputError(f"{path} has a view that does not end.", "Export it again.") from error
        raise InputError(
            f"{path} is damaged, or of a layout that chisel does not know: {error}.", "Export it again."
        ) from error


def _log(path: Path) -> Path:
    return Path(f"{path.resolve()}-wal")


def _check_length(path: Path) -> None:
    with path.open("rb") as file:
        page_bytes, pages = struct.unpack_from(">H10xI", file.read(32).ljust(32, b"\xff"), 16)
    expected, size = pages * (65536 if page_bytes == 1 else page_bytes), path.stat().st_size
    if size < expected:
        raise InputError(f"{path} is cut off: it has {size:,} of {expected:,} bytes.", "Copy or export it again.")
