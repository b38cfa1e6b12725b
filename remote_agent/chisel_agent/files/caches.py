"""What is kept between jobs only to save time, and the caps that stop it from filling the disk."""

from __future__ import annotations

import contextlib
import glob
import os
import time

from chisel_agent import disk, tool_paths
from chisel_agent.files.workspace import Slot
from chisel_agent.jobs import Job
from chisel_agent.protocol import FETCH_PREFIX, STANDBY_PREFIX, Step

_GIB = 1 << 30
# Folders whose least recently used entries go first. Workspaces hold users' outputs and never go.
CAPS = {
    "builds": 2 * _GIB,
    "workspaces/*/blobs": 4 * _GIB,
    "environments": 40 * _GIB,
    "caches": 40 * _GIB,
    "agents": 64 << 20,
}
_INTERVAL_S = 3600
_COMPILER_VARIABLES = ("NVCC_", "HIPCC_", "HIP_PLATFORM", "CUDAHOSTCXX")
_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc", ".def")
_CODE = (*_HEADERS, ".cu", ".hip", ".c", ".cc", ".cpp", ".cxx", ".o", ".a", ".so")
_LARGEST_HASHED_BYTES = 4 << 20


class Build:
    """The cache entry for one compile step."""

    def __init__(self, root: str, step: Step, tree: str, cwd: str, env: dict[str, str]) -> None:
        cache, path = step["cache"], env.get("PATH", "")
        compilers = [os.path.realpath(tool_paths.resolve(name, path)) for name in (step["argv"][0], "g++")]
        watched = cache["watch"] + [
            folder for name in _SEARCH_PATHS for folder in env.get(name, "").split(":") if folder
        ]
        inputs = compilers + [name for entry in watched for name in disk.files_under(os.path.join(cwd, entry))]
        # A build or set-up step may have made headers and libraries that the client knows nothing of.
        code = disk.files_under(tree, _CODE)
        marks = [
            (name.replace(tree, ""), _mark(name, tree)) for name in sorted({*inputs, *code}) if os.path.isfile(name)
        ]
        settings = {name: value for name, value in env.items() if name.startswith(_COMPILER_VARIABLES + _SEARCH_PATHS)}
        self._entry = os.path.join(root, "builds", disk.key_of(cache["key"], marks, settings))
        self._output = os.path.join(cwd, cache["output"])
        for name in cache["output"].split("/")[:-1]:  # an earlier program may have made these folders read-only
            cwd = os.path.join(cwd, name)
            disk.unlock_folder(cwd)

    def restore(self) -> bool:
        disk.remove(self._output)
        os.makedirs(os.path.dirname(self._output), exist_ok=True)
        try:
            os.utime(self._entry)
            disk.sha256(self._entry, copy_to=self._output)
        except FileNotFoundError:
            return False
        os.chmod(self._output, 0o755)
        return True

    def keep(self) -> None:
        if os.path.isfile(self._output):
            os.makedirs(os.path.dirname(self._entry), exist_ok=True)
            draft = f"{self._entry}.{os.getpid()}"
            disk.sha256(self._output, copy_to=draft)
            os.replace(draft, self._entry)


def _mark(path: str, tree: str) -> object:
    """Identifies a file in the workspace by content, since its date changes each time that it is sent."""
    info = os.stat(path)
    if info.st_size == 0:
        return 0  # it may be a link into /proc, where a read can wait for ever
    is_ours = path.startswith(tree) and info.st_size <= _LARGEST_HASHED_BYTES and os.access(path, os.R_OK)
    return disk.sha256(path) if is_ours else (info.st_size, info.st_mtime_ns)


def prune_if_due(root: str) -> None:
    """The supervisor's last act, at most once an hour. It first lets go of the GPU and the workspace."""
    marker = os.path.join(root, "pruned")
    if not os.path.exists(marker) or time.time() - os.stat(marker).st_mtime > _INTERVAL_S:
        os.closerange(3, 1024)
        disk.touch(marker)
        prune(root)


def prune(root: str) -> None:
    jobs = []
    for name in os.listdir(os.path.join(root, "jobs")):
        job = Job(root, name)
        if not (name.startswith((STANDBY_PREFIX, FETCH_PREFIX)) or os.path.exists(job.path("collected"))):
            jobs.append(job)
        elif not job.is_supervised_here():
            with contextlib.suppress(FileNotFoundError):  # a standby removes itself
                if _age_s(job.directory) > 24 * _INTERVAL_S:
                    job.remove()
    for draft in glob.glob(os.path.join(glob.escape(root), "workspaces/*/blobs/upload.*")):
        if _age_s(draft) > _INTERVAL_S:  # its agent was killed
            disk.remove(draft)
    for workspace in glob.glob(os.path.join(glob.escape(root), "workspaces/*")):
        with contextlib.suppress(OSError):
            Slot.reclaim_free(workspace)
    if any(job.alive() and job.result() is None for job in jobs):
        return
    for pattern, cap in CAPS.items():
        for folder in glob.glob(os.path.join(glob.escape(root), pattern)):
            with contextlib.suppress(OSError):
                _shrink(folder, cap)


def _shrink(folder: str, cap: int) -> None:
    total = 0
    for path in sorted((os.path.join(folder, name) for name in os.listdir(folder)), key=_age_s):
        files = [path] + [os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names]
        total += sum(os.lstat(name).st_size for name in files)
        # What was used within the hour may belong to a sync or a job that is just starting.
        if total > cap and _age_s(path) > _INTERVAL_S:
            disk.remove(os.path.join(path, "ready"))  # first, so that a half-removed environment is rebuilt
            disk.remove(path)


def _age_s(path: str) -> float:
    paths = [path, os.path.join(path, "ready")]
    return time.time() - max(os.lstat(name).st_mtime for name in paths if os.path.lexists(name))
