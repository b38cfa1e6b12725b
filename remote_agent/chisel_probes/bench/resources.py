"""Each kernel's local memory, where its spills go. The profiler's records lack it, so the compilers are asked."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import glob
import os
import re
import subprocess

import torch

_BUILDS = "TORCH_EXTENSIONS_DIR"


def use_own_build_folder(role: str) -> None:
    """A baseline's extension has the candidate's name, and each would make the other be built again."""
    if _BUILDS not in os.environ:
        return
    os.environ[_BUILDS] = folder = os.path.join(os.environ[_BUILDS], role)
    os.makedirs(folder, exist_ok=True)
    users = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for lock in glob.glob(os.path.join(glob.escape(folder), "**", "lock"), recursive=True):
                os.unlink(lock)  # left by a build that was killed; PyTorch would wait for it for ever
        fcntl.flock(users, fcntl.LOCK_SH)


def spills() -> list[tuple[str, int, int]]:
    """Name, registers and bytes, of Triton's kernels and those of extensions that were built here."""
    found = []
    for kernel in (one for one in gc.get_objects() if type(one).__name__ == "CompiledKernel"):
        known = vars(kernel)
        if known.get("n_spills") is not None:
            found.append((str(known["name"]), int(known["n_regs"]), 4 * int(known["n_spills"])))
    with open("/proc/self/maps") as maps:
        paths = {line[line.index("/") :].strip() for line in maps if "/" in line}
    ours = (os.environ.get(_BUILDS) or os.getcwd(), os.getcwd())
    for path in (path for path in paths if path.endswith(".so") and path.startswith(ours)):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            usage = subprocess.run(["cuobjdump", "-res-usage", path], capture_output=True, text=True, timeout=20).stdout
            for name, registers, stack in re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", usage):
                found.append((torch._C._demangle(name), int(registers), int(stack)))
    return found
