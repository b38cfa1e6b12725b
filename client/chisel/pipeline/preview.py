"""Says what a trace alone shows, while the target still reads the kernels' counters."""

import contextlib
import tempfile
from pathlib import Path

from chisel.analysis import causes
from chisel.analysis.explain import explain
from chisel.errors import InputError
from chisel.model import ranking
from chisel.model.profile import HEALTHY
from chisel.model.progress import Progress
from chisel.profilers import read as readers


def say_findings(trace: bytes, progress: Progress) -> None:
    """The trace comes again with the results, so a fault in reading it is left for then."""
    with contextlib.suppress(InputError, OSError), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.sqlite")
        path.write_bytes(trace)
        profile = readers.assemble(readers.read(path), is_one_run=True)
        explain(profile, {}, lambda _: None)
        for _, finding in ranking.leading(profile):
            if finding.cause not in HEALTHY:
                progress.note(f"From the trace alone: {causes.title(finding.cause)}. {finding.evidence}")
