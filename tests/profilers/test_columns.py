"""Tables that are read from their pages, and operations on whole columns, against the plain way."""

import contextlib
import random
import sqlite3

import numpy as np
import pytest

from chisel.model import columns
from chisel.profilers.formats import sqlite, sqlite_pages

EDGES = [
    None,
    0,
    1,
    *(sign * 2**bits - less for bits in (7, 15, 23, 31, 47, 62) for sign in (1, -1) for less in (0, 1)),
]


def fill(path, count, before="", after="", first="a"):
    chance = random.Random(0)
    rows = [
        (
            at,
            "x" * chance.randrange(50),
            chance.choice(EDGES),
            0.5,
            chance.choice((0, 1, None)),
            chance.randrange(-9, 9),
        )
        for at in range(count)
    ]
    connection = sqlite3.connect(path)
    connection.executescript(f"{before}; CREATE TABLE t ({first}, note, b, share, c, d)")
    with connection:
        connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?)", rows)
    connection.executescript(after)
    return contextlib.closing(connection)


def check(path, connection):
    with sqlite.opened(path) as source:
        batches = list(source.integers("t", "d", "a", optional=("B", "absent", "c")))
    assert all(column.dtype == np.int64 for batch in batches for column in batch)
    found = [
        tuple(None if cell == sqlite_pages.NULL else cell for cell in row)
        for own in batches
        for row in columns.rows(*own)
    ]
    assert found == connection.execute("SELECT d, a, b, NULL, c FROM t").fetchall()


@pytest.mark.parametrize(("page_bytes", "count"), [(512, 3000), (4096, 0), (65536, 60_000)])
def test_pages_give_what_sqlite_does(tmp_path, monkeypatch, page_bytes, count):
    monkeypatch.delattr(sqlite.Database, "_selection")  # so that SQLite cannot step in
    after = "DELETE FROM t WHERE a % 7 = 0; UPDATE t SET rowid = -a WHERE a % 100 = 1"
    with fill(tmp_path / "t.db", count, f"PRAGMA page_size = {page_bytes}", after) as connection:
        check(tmp_path / "t.db", connection)


@pytest.mark.parametrize(
    "oddity",
    [
        {"after": "UPDATE t SET note = zeroblob(9000) WHERE a = 900"},
        {"after": "ALTER TABLE t DROP COLUMN d; ALTER TABLE t ADD COLUMN d DEFAULT 5"},
        {"after": "ALTER TABLE t RENAME TO u; CREATE VIEW t AS SELECT * FROM u"},
        {"before": "PRAGMA journal_mode = WAL"},
        {"first": "a INTEGER PRIMARY KEY"},
    ],
)
def test_sqlite_takes_over_where_pages_are_not_plain(tmp_path, monkeypatch, oddity):
    monkeypatch.setattr(sqlite_pages, "_BATCH_BYTES", 4096)
    with fill(tmp_path / "t.db", 1000, **oddity) as connection:
        check(tmp_path / "t.db", connection)


@pytest.mark.parametrize("seed", range(10))
def test_rows_are_sorted_and_numbered_as_tuples_are(seed):
    chance = random.Random(seed)
    choices = [chance.sample([sqlite_pages.NULL, *EDGES[1:]], chance.randint(1, 4)) for _ in range(5)]
    rows = [tuple(map(chance.choice, choices)) for _ in range(200)]
    fields, different = list(np.array(rows).T), list(dict.fromkeys(rows))
    firsts, numbers = columns.distinct(*fields)
    assert [rows[at] for at in columns.ordered(*fields)] == sorted(rows)
    assert (firsts.tolist(), numbers.tolist()) == (list(map(rows.index, different)), list(map(different.index, rows)))
