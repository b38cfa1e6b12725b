"""Collects runs that nobody is following."""

import contextlib
from pathlib import Path

from chisel import disk, pipeline
from chisel.cloud import ledger
from chisel.cloud.ledger import InstanceRecord
from chisel.errors import ChiselError
from chisel.model.progress import Progress
from chisel.pipeline.collect import LOCK
from chisel.store import runs, unread_output


def collect(record: InstanceRecord, job_id: str, progress: Progress) -> bool:
    """Returns whether the droplet may forget that job. It never waits for another chisel that follows the run."""
    directory = (ledger.find(record.launch) or record).runs.get(job_id)
    if directory is None:
        return False
    try:
        with disk.try_lock(Path(directory, LOCK)) as nobody_follows:
            run = runs.load(Path(directory))
            if run.job is not None and nobody_follows:
                unread_output.mark(run)
        if run.job is not None and nobody_follows:
            run = pipeline.attach(run, Progress(), patient=False)
            if run.job is None:
                progress.note(f"Collected run {run.run_id} ({run.status}) into {run.directory}")
            elif run.error:
                progress.warn(f"Run {run.run_id} could not be collected: {run.error.message}")
    except (ChiselError, OSError) as error:
        # A folder that has gone may have been moved, and `attach` works from there too.
        progress.warn(f"The run in {directory} could not be collected: {error}")
        return False
    return run.job is None


def is_followed(directory: str) -> bool:
    with contextlib.suppress(OSError), disk.try_lock(Path(directory, LOCK)) as nobody_follows:
        return not nobody_follows
    return False
