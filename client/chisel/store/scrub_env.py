"""Vendors' reports record environment variables. Removes them where the format allows, or warns."""

import contextlib
import sqlite3
from pathlib import Path

_NSYS = {
    "META_DATA_CAPTURE": "DELETE FROM META_DATA_CAPTURE WHERE name LIKE '%ENVIRONMENT_VARIABLE%'",
    "TARGET_INFO_SYSTEM_ENV": "UPDATE TARGET_INFO_SYSTEM_ENV SET value = '' WHERE name = 'DeviceEnvironment'",
    # Each traced process's whole environment is one string, with a NUL after each variable.
    "StringIds": "UPDATE StringIds SET value = '' WHERE instr(CAST(value AS BLOB), x'00') AND value LIKE '%=%'",
}
_HOLD_NO_VARIABLES = (
    ".ncu-rep",
    ".ncu-repz",
    ".csv",
    ".pylines",
    ".pysteps",
    ".pt.trace.json.gz",
    "counters.json",
    "bench.json",
    "suite.json",
    "try.json",
    "autotune.jsonl",
)


def protect(artifacts: list[Path], variables: list[str]) -> list[str]:
    """`variables` names those that matter: given with -e, or looking like credentials. Returns warnings."""
    exports = {path.with_suffix(".json") for path in artifacts if path.suffix in (".ncu-rep", ".ncu-repz")}
    unsure = [path for path in artifacts if not (path.name.endswith(_HOLD_NO_VARIABLES) or path in exports)]
    exposed = [path for path in unsure if not (path.suffix in (".sqlite", ".db") and scrub(path))]
    if not exposed or not variables:
        return []
    files = ", ".join(path.name for path in exposed)
    return [f"{files} may record the environment, with the value of {', '.join(variables)}. Share it with care."]


def scrub(path: Path) -> bool:
    """Empty the environment in an nsys or rocpd database. False if that was not possible."""
    try:
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute("PRAGMA journal_mode = MEMORY")
            for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                if table in _NSYS:
                    database.execute(_NSYS[table])
                elif table.startswith("rocpd_info_process") and table.replace("_", "").isalnum():
                    database.execute(f"UPDATE {table} SET environment = '{{}}'")
            database.execute("VACUUM")  # or the old text stays in free pages
    except sqlite3.Error:
        return False
    return True
