"""Describes the files that a job leaves on the target, so that the client can name them and fetch them later."""

from __future__ import annotations

import contextlib
import glob
import heapq
import itertools
import os
import stat

from chisel_agent import disk
from chisel_agent.files.set_aside import Displaced
from chisel_agent.jobs import Job
from chisel_agent.protocol import Manifest, Message

MOST_VISITED = 200_000  # files and folders, beside those that were sent
_MOST_NAMED = 10
# A command such as `make && ./app` builds inside the program's step, so dates alone cannot tell what is a result.
_TOOL_FOLDERS = (".chisel", ".git", ".cache", ".triton", ".nv", "__pycache__", "CMakeFiles", "site-packages")
_TOOL_FOLDER_ENDINGS = (".egg-info", ".pytest_cache", ".mypy_cache", ".ruff_cache")
_TOOL_FILES = ("CMakeCache.txt", "cmake_install.cmake", "build.ninja", ".ninja_deps", ".ninja_log")
_BUILT_ENDINGS = (".pyc", ".o", ".a", ".so", ".d", ".cubin", ".fatbin", ".ptx", ".hsaco")
_REPORT_ENDINGS = (".nsys-rep", ".qdrep", ".qdstrm", ".ncu-rep", ".ncu-repz")


def report_displaced(job: Job, displaced: Displaced, result: Message) -> None:
    folder, sizes = displaced.assign_to(job.id), {}
    entries = disk.walk(folder)
    for entry in itertools.islice(entries, MOST_VISITED):
        if not disk.unlock_folder(entry.path):
            with contextlib.suppress(OSError):
                info = entry.stat(follow_symlinks=False)
                sizes[entry.path[len(folder) + 1 :]] = info.st_size
                if stat.S_ISREG(info.st_mode) and not info.st_mode & stat.S_IRUSR:
                    os.chmod(entry.path, info.st_mode | stat.S_IRUSR)  # or it could not be fetched
    if sizes:
        result["set_aside"] = _summary(folder, sizes, is_whole=next(entries, None) is None)


def report_not_pulled(job: Job, tree: str, cwd: str, sent: Manifest, result: Message) -> None:
    """Add what the program wrote in the workspace and --pull left there. The full list stays here, for `fetch`."""
    markers = [job.path("program-began"), *glob.glob(glob.escape(job.directory) + "/part*/program-began")]
    began_ns = min((os.stat(marker).st_ctime_ns for marker in markers if os.path.exists(marker)), default=None)
    if began_ns is None:
        return
    pulled = set()
    for name in result.get("pulled", ()):
        pulled.add(os.path.normpath(f"{cwd}/{name}"))
        if name.startswith("pulled/"):  # where a file goes if a report has taken its name
            pulled.add(os.path.normpath(cwd + name[len("pulled") :]))
    entries, sizes = disk.walk(tree, _is_tool_folder), {}
    for entry in itertools.islice(entries, len(sent) + MOST_VISITED):
        path = entry.path[len(tree) + 1 :]
        try:
            info = entry.stat(follow_symlinks=False)
        except OSError:
            continue
        # A sent file whose mode alone was changed has a new ctime too.
        is_new = info.st_ctime_ns >= began_ns and (path not in sent or info.st_mtime_ns >= began_ns)
        if is_new and path not in pulled and _is_result(entry.path, info):
            sizes[path] = info.st_size
    if sizes:
        result["not_pulled"] = _summary(tree, sizes, is_whole=next(entries, None) is None)
        listing = os.path.join(os.path.dirname(tree), "written", job.id + ".json")
        os.makedirs(os.path.dirname(listing), exist_ok=True)
        disk.write_json(listing, {"paths": sorted(sizes), "ended_ns": _file_time_ns(job)})
        result["not_pulled"]["listing"] = listing


def _file_time_ns(job: Job) -> int:
    """The present, by the clock of the file system, which may be another machine's."""
    disk.touch(job.path("ended"))
    return os.stat(job.path("ended")).st_mtime_ns


def _is_tool_folder(name: str) -> bool:
    return name in _TOOL_FOLDERS or name.endswith(_TOOL_FOLDER_ENDINGS)


def _is_result(path: str, info: os.stat_result) -> bool:
    if not stat.S_ISREG(info.st_mode) or info.st_size == 0:
        return False
    if os.path.basename(path) in _TOOL_FILES or path.endswith(_BUILT_ENDINGS + _REPORT_ENDINGS):
        return False
    if info.st_mode & stat.S_IXUSR:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read(4) != b"\x7fELF"
    return True


def _summary(folder: str, sizes: dict[str, int], *, is_whole: bool) -> Message:
    largest = heapq.nsmallest(_MOST_NAMED, sizes, key=lambda path: (-sizes[path], path))
    return {
        "folder": folder,
        "count": len(sizes),
        "size_bytes": sum(sizes.values()),
        "largest": [
            {"path": os.fsencode(path).decode(errors="replace"), "size_bytes": sizes[path]} for path in largest
        ],
        "is_whole": is_whole,
    }
