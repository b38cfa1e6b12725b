"""What a search changed: its winner beside the original."""

from pathlib import Path

from chisel.model.run import Run
from chisel.report.html import blocks, markup
from chisel.report.html.markup import Markup, tag
from chisel.store import sources


def changes(run: Run) -> Markup | None:
    if run.best is None or run.best.low is None or not run.variants:
        return None
    original, best = (_own_file(run, path) for path in (run.variants[0].path, run.best.path))
    patch = "".join(sources.unified(original.name, original, best.name, best)) if original and best else ""
    where = tag("p", f"{run.best.id} is in ", tag("code", run.best.path))
    return markup.section("Winner", where, blocks.patch(patch) if patch else None, anchor="winner")


def _own_file(run: Run, path: str | None) -> Path | None:
    """A run may come from someone else, so only files inside its folder are shown."""
    found = Path(path or "").resolve()
    return found if found.is_file() and found.is_relative_to(run.directory.resolve()) else None
