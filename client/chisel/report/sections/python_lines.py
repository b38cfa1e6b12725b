"""The Python lines that cost a step most."""

from collections.abc import Iterator

from chisel.model import units
from chisel.model.profile import PythonLine, Source
from chisel.model.run import Run
from chisel.report.blocks import Block, Cell, Section, Table, Text, Verbatim, duration_cell

_NEARLY_ALL_PCT = 95
_NEGLIGIBLE = 0.002  # of all lines' time


def sections(run: Run, top: int) -> Iterator[Section]:
    least_ns = _NEGLIGIBLE * sum(line.cost_ns for line in run.python_lines)
    if not (lines := [line for line in run.python_lines if line.cost_ns >= least_ns or line.syncs >= 1][:top]):
        return
    header = ["Line", "Code", "Module", "GPU", "Backward", "GPU idle", "Launches", "Syncs"]
    rows = list(map(_row, lines))
    # Many programs have no modules, or no backward pass.
    kept = [at for at in range(len(header)) if any(row[at].content != "" for row in rows)]
    table = Table(
        [header[at] for at in kept],
        [[row[at] for at in kept] for row in rows],
        words=[place for place, at in enumerate(kept) if at < 3],
        flexible=kept.index(1) if 1 in kept else 0,
    )
    blocks: list[Block] = [table]
    if (known_pct := run.python_lines_pct) is not None and known_pct < _NEARLY_ALL_PCT:
        blocks.append(Text(f"{units.pct(100 - known_pct)} of the GPU's time has no known line.", "note"))
    caption = (
        f"For {scope(run)}. GPU is the time of what a line launches, and Backward that of its gradients. "
        "GPU idle is how long the GPU waits while the host is on that line."
    )
    yield Section("python_lines", "Python lines", blocks, caption)


def scope(run: Run) -> str:
    return "one step" if run.loop else "the whole trace"


def within(source: Source) -> str:
    """Names the module and the library's frame, where there are any."""
    return " at ".join(filter(None, (source.module, source.library)))


def _row(line: PythonLine) -> list[Cell]:
    return [
        Cell(Verbatim(f"{line.file}:{line.line}")),
        Cell(line.text or ""),
        Cell(" at ".join(filter(None, (line.module, (line.library or "").rpartition("/")[2])))),
        *(duration_cell(ns) if ns else Cell("", 0) for ns in (line.gpu_ns, line.backward_gpu_ns, line.idle_ns)),
        *(Cell(units.mean_count(count) if count else "", count) for count in (line.launches, line.syncs)),
    ]
