"""Runs this machine's nsys or ncu on a report that only it can open."""

import os
import subprocess
from pathlib import Path
from typing import IO

from chisel.errors import InputError

_LEAST_WAIT_S = 600.0
_WAIT_FOR_A_BYTE_S = 1e-5


def export(command: list[str], report: Path, hint: str, output: IO[bytes] | None = None) -> bool:
    """Whether it succeeded. `output` takes what it prints."""
    limit_s = _LEAST_WAIT_S + _WAIT_FOR_A_BYTE_S * report.stat().st_size
    env = {**os.environ, "LC_ALL": "C"} if output else None  # printed numbers follow the locale
    try:
        done = subprocess.run(
            command, stdout=output or subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=env, timeout=limit_s
        )
    except subprocess.TimeoutExpired as error:
        raise InputError(f"This machine's {command[0]} has not read {report} in {limit_s:.0f} s.", hint) from error
    return done.returncode == 0
