"""Seeded ways to damage a file: its bytes, or one value within a form that stays whole."""

import contextlib
import gzip
import json
import re
import sqlite3

_NUMBERS = [0, 1, -1, -(10**6), 0.5, 1e-300, 2**31, 2**53, 2**62 - 1, 2**63 - 1, -(2**63), 1e29, 1e308, float("inf")]
_TEXTS = ["", " ", "x", "%s{}", "\0", "\u00b2", "\n", "\x1b]0;x\x07", "(" * 300, "9" * 5000]
_VALUES = [*_NUMBERS, *_TEXTS, None, True, 2**64, 10**400, float("nan"), "\ud800", [], [[]], [0], [None] * 3, {}]
_CELLS = [*map(str, _NUMBERS), *_TEXTS, "1e999", "1,234", "1.234", "nan", "n/a", '"', "1 ms", "(0, 0, 0)", "0x", "@"]


def in_bytes(path, chance):
    data = bytearray(path.read_bytes())
    for _ in range(chance.choice((1, 1, 4, 30))):
        at, length = chance.randrange(len(data) + 1), chance.choice((1, 2, 8, 500))
        match chance.randrange(12):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + length]
            case 2:
                data[at:at] = data[chance.randrange(at + 1) :][:length]
            case 3:
                data[at : at + length] = chance.choice((b"\0", b"\xff")) * length
            case _:
                data[at : at + length] = chance.randbytes(length)
    path.write_bytes(data)


def in_cells(path, chance):
    rows = [re.findall(r'("[^"]*"|[^,]*)(?:,|$)', line)[:-1] or [""] for line in path.read_text("utf-8").splitlines()]
    for _ in range(chance.choice((1, 2, 8))):
        row, value = chance.choice(rows), chance.choice(_CELLS)
        column = chance.randrange(len(row))
        for changed in chance.choice(([row], rows[2:])):
            changed[column : column + 1] = [f'"{value}"']
    path.write_text("".join(",".join(row) + "\n" for row in rows), "utf-8")


def in_tables(path, chance):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_master")]
        table = chance.choice([name for name in names if not re.match("ENUM|ANALYSIS|PRO|Pro|Thread", name)])
        columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
        rows = [list(row) for row in database.execute(f"SELECT * FROM {table}")]
        for _ in range(chance.choice((1, 3)) if rows else 0):
            column, value = chance.randrange(len(columns)), chance.choice([*_NUMBERS, *_TEXTS, None, None, b"\xff"])
            for row in chance.choice((rows, [chance.choice(rows)])):
                row[column] = value
        (kind,) = database.execute("SELECT type FROM sqlite_master WHERE name = ?", [table]).fetchone()
        database.execute(f"DROP {kind} {table}")
        titles = (f"[{name}{'_gone' * (chance.random() < 0.03)}]" for name in columns)
        database.execute(f"CREATE TABLE {table} ({', '.join(titles)})")
        database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", rows)


def in_json(path, chance):
    data = path.read_bytes()
    text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()
    documents = [json.loads(part, strict=False) for part in (text.splitlines() if ".jsonl" in path.name else [text])]
    # By their way from the top, so that a rare key is hit as often as one of every event.
    by_way = {}
    for way, parent, key in (place for document in documents for place in _places(document, ())):
        by_way.setdefault(way, []).append((parent, key))
    for places in chance.choices(list(by_way.values()), k=chance.choice((1, 1, 3))):
        value, is_lost = chance.choice(chance.choice((_NUMBERS, _VALUES))), chance.random() < 0.1
        for parent, key in chance.choice((places, [chance.choice(places)])):
            parent[key] = value
            if is_lost and isinstance(parent, dict):
                del parent[key]
    path.write_text("\n".join(map(json.dumps, documents)))


def _places(value, way):
    is_object = isinstance(value, dict)
    for key, item in value.items() if is_object else enumerate(value) if isinstance(value, list) else ():
        step = key if is_object else key if isinstance(item, int) and key < 12 else None
        yield (*way, step), value, key
        yield from _places(item, (*way, step))
