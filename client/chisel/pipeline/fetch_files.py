"""Downloads files that a finished run left on its target. It rents nothing, and changes nothing in the workspace."""

import hashlib
import itertools
import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from chisel.errors import TargetError, UsageError
from chisel.model.path_map import LocalPaths
from chisel.model.progress import Progress
from chisel.model.run import Rented, Run
from chisel.pipeline.collect import Collector, sole_collector
from chisel.remote import targets
from chisel.remote.link.session import Remote
from chisel.store.safe_paths import Names
from chisel_agent.protocol import FETCH_PREFIX, Message


@dataclass(frozen=True)
class Fetched:
    files: list[Path]
    warnings: list[str]


def fetch(run: Run, patterns: list[str], progress: Progress) -> Fetched:
    """Without patterns, the files that the run named. They land in its artifacts."""
    order = _order(run, patterns)
    job_id = FETCH_PREFIX + os.urandom(8).hex()
    with sole_collector(run, progress), _connect(run, progress) as remote:
        collector = Collector(run, remote, LocalPaths({}, "", run.directory))

        def conversation() -> Message:
            remote.send("gather", job=job_id, **order)
            remote.expect(remote.receive()[0], "started")
            return collector.follow(job_id)

        result = remote.persist(conversation)
        renamed = _keep_earlier_copies(run, result["artifacts"])
        files = collector.place(result["artifacts"])
        remote.tell("ack", job=job_id)  # if this is lost, the agent removes its copies a day later
    warnings = result.get("warnings", [])
    if renamed:
        warnings.append(f"Earlier copies that differ are kept ({len(renamed):,} in all), such as {renamed[0]}.")
    if problem := result.get("lost") or result.get("failure"):
        came = f"The other {len(files):,} are in {run.directory / 'artifacts'}. " if files else ""
        hint = f"{came}Check those files and the free space there, or name fewer with a GLOB."
        raise TargetError(f"The fetch failed on {run.host}: {problem.rstrip('.')}.", hint)
    if not files:
        message = " ".join([f"Nothing was found to fetch on {run.host}.", *warnings])
        raise UsageError(message, f"A GLOB is matched from the root of the workspace, {run.workspace}.")
    return Fetched(files, warnings)


def _keep_earlier_copies(run: Run, artifacts: list[Message]) -> list[Path]:
    """A later run may have overwritten a file on the target, and then the copy here is the only one."""
    names, renamed = Names(), []
    for artifact in artifacts:
        path = run.directory / "artifacts" / names.local(artifact["name"])
        if not path.is_file():
            continue
        with path.open("rb") as file:
            differs = hashlib.file_digest(file, "sha256").hexdigest() != artifact["sha256"]
        if differs:
            others = (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))
            renamed.append(path.rename(next(other for other in others if not other.exists())))
    return renamed


def _order(run: Run, patterns: list[str]) -> Message:
    if run.job is not None:
        raise UsageError(f"Run {run.run_id} is not collected yet.", f"`chisel attach {run.reference}` collects it.")
    if not (run.workspace and run.host):
        raise UsageError(f"Run {run.run_id} has no record of a workspace.", "Name another from `chisel history`.")
    if not (patterns or run.set_aside or run.not_pulled):
        hint = f"Name the files that you want, as in `chisel fetch {run.reference} 'out/*.npy'`."
        raise UsageError(f"Run {run.run_id} named no files to fetch.", hint)
    patterns = [pattern.replace(os.sep, "/") for pattern in patterns]
    for pattern in patterns:
        if not pattern or pattern.startswith("/") or ".." in PurePosixPath(pattern).parts:
            hint = "Give a pattern from the workspace's root, such as 'out/*.npy'."
            raise UsageError(f"{pattern!r} is not inside the run's workspace.", hint)
    return {
        "tree": run.workspace,
        "set_aside": run.set_aside.folder if run.set_aside else None,
        "listing": run.not_pulled.listing if run.not_pulled else None,
        "patterns": patterns,
    }


def _connect(run: Run, progress: Progress) -> Remote:
    assert run.host
    return _to_droplet(run.droplet, progress) if run.droplet else Remote(targets.host(run.host), progress)


def _to_droplet(droplet: Rented, progress: Progress) -> Remote:
    from chisel.cloud import account
    from chisel.cloud.acquire import Acquirer
    from chisel.cloud.cost_cap import InstanceRequest

    order = InstanceRequest(droplet.size, droplet.name)
    session = None if droplet.destroyed else Acquirer(account.for_droplet(droplet.name), order, progress).existing()
    if session is None:
        message = f"{droplet.name} is gone with its files, or was rented from another laptop."
        raise UsageError(message, "`chisel rerun --pull GLOB` makes the files again and downloads them.")
    return session.remote
