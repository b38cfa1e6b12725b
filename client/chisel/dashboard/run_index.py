"""The runs that the dashboard may show. Symbolic links are never followed, since a run may be someone else's."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from chisel.errors import InputError, UsageError
from chisel.model.codec import RUN_ID
from chisel.model.run import Run
from chisel.store import runs

# Not artifacts/: the vendors' reports may record the environment.
_DOWNLOADS = ("run.json", runs.TRACE, *runs.LOGS.values())
_TABLE_FILE = re.compile(r"analyses/[\w-]+\.csv", re.ASCII)
PAGE_OF_RUNS = 200


class NotFound(UsageError):
    def __init__(self, what: str) -> None:
        super().__init__(f"There is no {what}.", "The list of runs has links to all that there is.")


class RunIndex:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def _file(self, run_id: str, name: str) -> Path | None:
        path = self.root / run_id / name
        return path if RUN_ID.fullmatch(run_id) and path.resolve() == path and path.is_file() else None

    def downloads(self, run: Run) -> dict[str, Path]:
        """Returns the files that may be served and are not empty, by their names in the run's folder."""
        tables = (table.file or "" for analysis in run.analyses.values() for table in analysis.tables.values())
        names = (*_DOWNLOADS, *filter(_TABLE_FILE.fullmatch, tables))
        return {name: path for name in names if (path := self._file(run.run_id, name)) and path.stat().st_size}

    def run(self, reference: str) -> Run:
        """By its id, or by a start or an end that only one id has."""
        known = [reference]
        if not RUN_ID.fullmatch(reference):
            known = [one for one in self.ids() if one.startswith(reference) or one.endswith(reference)]
        if len(known) != 1 or (path := self._file(known[0], "run.json")) is None:
            raise NotFound(f"{'single ' * (len(known) > 1)}run {reference!r} in {self.root}")
        info = path.stat()
        return _load(path.parent, info.st_mtime_ns, info.st_size)

    def ids(self, newest: str | None = None) -> Iterator[str]:
        """Newest first."""
        older = (run_id for run_id in runs.ids(self.root) if newest is None or run_id <= newest)
        return (run_id for run_id in older if self._file(run_id, "run.json"))

    def read(self, ids: Iterable[str], damaged: list[str]) -> Iterator[Run]:
        """For each run that is damaged, it adds a message to `damaged`."""
        for run_id in ids:
            try:
                yield self.run(run_id)
            except (InputError, NotFound) as error:
                damaged.append(error.message)


@lru_cache(maxsize=2 * PAGE_OF_RUNS)
def _load(directory: Path, *version: int) -> Run:
    """`version` only keys the cache."""
    run = runs.load(directory)
    run.run_id = directory.name  # links go by the folder, which may be a renamed copy
    return run
