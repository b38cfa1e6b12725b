"""The runs that the dashboard may show. Symbolic links are never followed, since a run may be someone else's."""

import itertools
from functools import lru_cache
from pathlib import Path

from chisel.errors import InputError, UsageError
from chisel.model.codec import RUN_ID
from chisel.model.run import Run
from chisel.store import runs

# Not artifacts/: the vendors' reports may record the environment.
DOWNLOADS = {
    "run.json": "application/json",
    runs.TRACE: "application/gzip",
    **dict.fromkeys(runs.LOGS.values(), "text/plain; charset=utf-8"),
}
PAGE_OF_RUNS = 200


class NotFound(UsageError):
    def __init__(self, what: str) -> None:
        super().__init__(f"There is no {what}.", "The list of runs has links to all that there is.")


class RunIndex:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def file(self, run_id: str, name: str) -> Path | None:
        if not RUN_ID.fullmatch(run_id) or name not in DOWNLOADS:
            return None
        path = self.root / run_id / name
        return path if path.resolve() == path and path.is_file() else None

    def run(self, run_id: str) -> Run:
        if (path := self.file(run_id, "run.json")) is None:
            raise NotFound(f"run {run_id!r} in {self.root}")
        info = path.stat()
        return _load(path.parent, info.st_mtime_ns, info.st_size)

    def ids(self, most: int, newest: str | None = None) -> list[str]:
        """Newest first."""
        older = (run_id for run_id in runs.ids(self.root) if newest is None or run_id <= newest)
        return list(itertools.islice((run_id for run_id in older if self.file(run_id, "run.json")), most))

    def read(self, ids: list[str]) -> tuple[list[Run], list[str]]:
        """The runs, and a message for each that is damaged."""
        found, damaged = [], []
        for run_id in ids:
            try:
                found.append(self.run(run_id))
            except (InputError, NotFound) as error:
                damaged.append(error.message)
        return found, damaged


@lru_cache(maxsize=2 * PAGE_OF_RUNS)
def _load(directory: Path, *version: int) -> Run:
    """`version` only keys the cache."""
    run = runs.load(directory)
    run.run_id = directory.name  # links go by the folder, which may be a renamed copy
    return run
