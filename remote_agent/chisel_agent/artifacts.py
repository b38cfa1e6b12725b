"""The files that a job sends home."""

from __future__ import annotations

import glob
import os
from typing import Iterator

from chisel_agent import disk
from chisel_agent.protocol import CHUNK_BYTES, MOST_FILES, Message


def listing(directory: str) -> list[Message]:
    return [
        {"name": os.path.relpath(path, directory), "size": os.path.getsize(path), "sha256": disk.sha256(path)}
        for path in sorted(disk.files_under(directory))
    ]


def chunks(
    directory: str, listed: list[Message], have: dict[str, int], lane: int, lanes: int
) -> Iterator[tuple[str, bytes]]:
    """One lane's share of what the client lacks, by hash. The lanes take the chunks in turn."""
    number = 0
    for digest, artifact in {artifact["sha256"]: artifact for artifact in listed}.items():
        with open(os.path.join(directory, artifact["name"]), "rb") as file:
            for offset in range(have.get(digest, 0), artifact["size"], CHUNK_BYTES):
                if number % lanes == lane:
                    yield digest, os.pread(file.fileno(), CHUNK_BYTES, offset)
                number += 1


def pull(patterns: list[str], cwd: str, since_ns: int, destination: str) -> Message:
    """Copy the matching files that were written since the job began. Returns their names, and warnings."""
    failure: Message = {}
    warnings: list[str] = []
    taken: dict[str, str] = {}
    reserved = set(os.listdir(destination))
    for pattern in patterns:
        matches = glob.glob(os.path.join(glob.escape(cwd), pattern), recursive=True)
        files = sorted({os.path.normpath(path) for match in matches for path in disk.files_under(match)})
        # A leftover from an earlier run must never pass for this run's result.
        old = [path for path in files if os.stat(path).st_ctime_ns <= since_ns]
        if not files:
            warnings.append(f"--pull {pattern} matched no file.")
        elif old:
            warnings.append(
                f"--pull {pattern} left what this run did not write ({len(old):,} in all), such as "
                f"{os.path.relpath(old[0], cwd)}. Add `touch` to the command to fetch them."
            )
        new = set(files).difference(old, taken)
        if len(taken) + len(new) > MOST_FILES:
            warnings.append(f"--pull {pattern} passes the limit of {MOST_FILES:,} files. They are still in {cwd}.")
            continue
        for path in new:
            name = os.path.relpath(path, cwd)
            copy = os.path.join(destination, "pulled" if name.split("/")[0] in reserved else "", name)
            taken[path] = os.path.relpath(copy, destination)
            try:
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                disk.copy(path, copy)
            except OSError as error:
                disk.remove(copy)
                problem = f"--pull could not copy {name} ({error.strerror}). It is still at {path}"
                if disk.is_full(error):
                    failure = {"failure": problem}
                else:
                    warnings.append(problem + ".")
    return {"warnings": warnings, "pulled": sorted(taken.values()), **failure}
