"""Opens a user's SQLite file without changing it."""

import contextlib
import sqlite3
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from chisel.errors import InputError

MAGIC = b"SQLite format 3\0"


class Database:
    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self._connection = path, connection
        self.tables = {name for (name,) in self.query("SELECT name FROM sqlite_master")}

    def query(self, sql: str) -> Iterator[Any]:
        return self._connection.execute(sql)

    def rows(self, table: str, *columns: str, optional: tuple[str, ...] = ()) -> Iterator[Any]:
        """Nothing if the table is absent: nsys creates one only when it has rows."""
        if table not in self.tables:
            return iter(())
        present = {row[1].lower() for row in self.query(f'PRAGMA table_info("{table}")')}
        chosen = [f"[{name}]" for name in columns] + [
            f"[{name}]" if name.lower() in present else "NULL" for name in optional
        ]
        return self.query(f'SELECT {", ".join(chosen)} FROM "{table}"')


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Database]:
    _check_length(path)
    # `immutable` needs no lock files beside it, but would not see a write-ahead log.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            yield Database(path, connection)
    except (sqlite3.Error, UnicodeError) as error:
        raise InputError(
            f"{path} is damaged, or of a layout that chisel does not know: {error}.", "Export it again."
        ) from error


def _check_length(path: Path) -> None:
    with path.open("rb") as file:
        page_bytes, pages = struct.unpack_from(">H10xI", file.read(32).ljust(32, b"\xff"), 16)
    expected, size = pages * (65536 if page_bytes == 1 else page_bytes), path.stat().st_size
    if size < expected:
        raise InputError(f"{path} is cut off: it has {size:,} of {expected:,} bytes.", "Copy or export it again.")
