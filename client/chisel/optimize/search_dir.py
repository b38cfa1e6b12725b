"""A search's directory: frozen copies of the user's files, and a folder for each variant."""

import difflib
import json
import tokenize
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from chisel import disk
from chisel.benchmark import harness_spec
from chisel.benchmark.inspect_source import Source
from chisel.errors import UsageError
from chisel.model.run import Run
from chisel.model.search import Variant
from chisel.store import runs

ORIGINAL = "v0"


@dataclass(frozen=True)
class Frozen:
    """A file and what goes with it, as they were when the search began."""

    main: str
    files: dict[str, bytes]

    @classmethod
    def of(cls, source: Source, cwd: Path) -> Self:
        bundle = harness_spec.bundle_of(source, cwd)
        return cls(bundle.main, {name: path.read_bytes() for name, path in bundle.files.items()})


class SearchDir:
    def __init__(self, root: Path, candidate: Frozen, reference: Frozen | None) -> None:
        """No `reference` if the candidate's file holds it."""
        self._root, self._name, self._files = root, candidate.main, candidate.files
        self.reference = root / "reference" / reference.main if reference else self.path(ORIGINAL)
        _write(self.of(ORIGINAL), self._files)
        _write(root / "reference", reference.files if reference else {})
        self.problem = read_source(self.reference) if reference else None

    def of(self, variant_id: str) -> Path:
        return self._root / "variants" / variant_id

    def path(self, variant_id: str) -> Path:
        return self.of(variant_id) / self._name

    def source(self, variant_id: str) -> str:
        return read_source(self.path(variant_id))

    def diff(self, variant_id: str) -> str:
        path = self.of(variant_id) / "change.diff"
        return path.read_text("utf-8") if path.exists() else ""

    def add(self, variant: Variant, source: str | None, texts: dict[str, str]) -> None:
        files = {name: words.encode(errors="replace") for name, words in texts.items() if words}
        if source is not None and variant.parent:
            sides = (text.splitlines(keepends=True) for text in (self.source(variant.parent), source))
            change = difflib.unified_diff(
                next(sides), next(sides), f"{variant.parent}/{self._name}", f"{variant.id}/{self._name}"
            )
            files |= {
                **self._files,
                self._name: source.encode(errors="replace"),
                "change.diff": "".join(change).encode(errors="replace"),
            }
        _write(self.of(variant.id), files)

    def record(self, variant: Variant, run: Run | None) -> None:
        files: dict[str, object] = {"verdict.json": asdict(variant)}
        if run:
            files["metrics.json"] = {key: run.to_json()[key] for key in ("directory", "bench", "kernels", "warnings")}
        _write(self.of(variant.id), {name: json.dumps(data, indent=1).encode() for name, data in files.items()})

    def results(self, variant_id: str, *, again: bool = False) -> Path:
        """The root for its runs of `bench`."""
        return self.of(variant_id) / ("confirmation" if again else "runs")

    def latest(self, root: Path) -> Run | None:
        found = runs.directories(root)
        return runs.load(found[0]) if found else None

    def measured(self, variant_id: str) -> Run | None:
        return self.latest(self.results(variant_id))


def read_source(path: Path) -> str:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (SyntaxError, UnicodeError) as error:
        raise UsageError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        disk.write_atomically(folder / name, data)
