"""The job behind `chisel fetch`: copies files that an earlier run left here into its artifacts.

It has no steps, takes neither a slot nor a GPU, and only reads the workspace.
"""

from __future__ import annotations

import fnmatch
import itertools
import os
import re
import stat
import threading
import time

from chisel_agent import disk
from chisel_agent.jobs import Job
from chisel_agent.protocol import FETCHED, MOST_FILES, SET_ASIDE, Message
from chisel_agent.watchdog_client import Droplet

_MOST_VISITED = 4 * MOST_FILES


def start(job: Job, order: Message, droplet: Droplet | None) -> None:
    def work() -> None:
        threading.Thread(target=job.keep_beating, daemon=True).start()
        if droplet:
            threading.Thread(target=_keep_awake, args=(droplet, job), daemon=True).start()
        job.finish(gather(order, job.artifacts))

    job.supervise(work, with_locks=False)


def _keep_awake(droplet: Droplet, job: Job) -> None:
    """Copying and hashing large files must not count as idleness."""
    while True:
        droplet.transferring("download", job.id)
        time.sleep(1)


def gather(order: Message, destination: str) -> Message:
    """Without patterns, it takes the files that the run reported. Returns the job's result."""
    tree, aside, patterns = order["tree"], order["set_aside"], order["patterns"]
    written = (order["listing"] and disk.read_json(order["listing"])) or {}
    warnings: list[str] = []
    kept = _paths_under(aside, warnings) if aside else []
    if patterns:
        present = _paths_under(tree, warnings)
        unmatched = [one for one in patterns if not _matching([one], kept + present)]
        warnings += [f"No file matches {pattern!r}." for pattern in unmatched]
        kept, wanted = _matching(patterns, kept), _matching(patterns, present)
    else:
        wanted = written.get("paths", [])
        warnings += _links_to_no_file(aside) if aside else []
        if order["listing"] and not written:
            warnings.append("The list of what the run wrote is gone from the target. Name the files with a GLOB.")
    copies = [(f"{aside}/{path}", f"{SET_ASIDE}/{path}") for path in kept]
    copies += [(f"{tree}/{path}", f"{FETCHED}/{path}") for path in wanted]
    if len(copies) > MOST_FILES:
        return {"failure": f"{len(copies):,} files match, and the limit is {MOST_FILES:,}"}
    problems, changed = [], []
    for source, name in copies:
        try:
            mtime_ns = _copy(source, f"{destination}/{name}")
        except OSError as error:
            disk.remove(f"{destination}/{name}")
            problems.append(f"{source} ({error.strerror})")
        else:
            if written and name.startswith(FETCHED) and mtime_ns > written["ended_ns"]:
                changed.append(source[len(tree) + 1 :])
    if changed:
        warnings.append(f"Some files were written after that run ({len(changed):,} in all), such as {changed[0]}.")
    if problems:
        failure = f"{len(problems):,} of {len(copies):,} files could not be copied, such as {problems[0]}"
        return {"warnings": warnings, "failure": failure}
    return {"warnings": warnings}


def _copy(source: str, copy: str) -> int:
    """Returns the file's date. A hard link would be quicker, but the next sync would see it as a change."""
    info = os.stat(source)
    if not stat.S_ISREG(info.st_mode):
        raise OSError(0, "It is no longer a file")
    os.makedirs(os.path.dirname(copy), exist_ok=True)
    disk.copy(source, copy)
    return info.st_mtime_ns


def _paths_under(top: str, warnings: list[str]) -> list[str]:
    entries = disk.walk(top)
    paths = [entry.path for entry in itertools.islice(entries, _MOST_VISITED) if os.path.isfile(entry.path)]
    if next(entries, None):
        warnings.append(f"Only the first {_MOST_VISITED:,} entries of {top} were searched.")
    return sorted(path[len(top) + 1 :] for path in paths)


def _links_to_no_file(top: str) -> list[str]:
    links = (entry.path for entry in disk.walk(top) if entry.is_symlink() and not os.path.isfile(entry.path))
    return [f"{link} is only a link, to {os.readlink(link)}." for link in itertools.islice(links, 3)]


def _matching(patterns: list[str], paths: list[str]) -> list[str]:
    """A pattern may be a file's exact name, whatever it holds, or a glob. A folder stands for all that is in it."""
    globs = [os.path.normpath(pattern) for pattern in patterns]
    if "." in globs:
        return paths
    globs += [glob.replace("**/", "") for glob in globs] + [re.sub(r"([*?[])", r"[\1]", glob) for glob in globs]
    matches = re.compile("|".join(fnmatch.translate(glob + ending) for glob in globs for ending in ("", "/*"))).match
    return [path for path in paths if matches(path)]
