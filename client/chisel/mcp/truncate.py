"""Text of any length, cut to what an agent's context can spare."""

import contextlib
import os
from pathlib import Path
from typing import IO

_TAIL_BYTES = 1500
_TAIL_LINES = 20
_CUT = "[...]"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]} {_CUT}"


def tail(file: IO[bytes]) -> str:
    start = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    lines = file.read(_TAIL_BYTES).decode(errors="replace").rstrip().splitlines()
    return "\n".join(([_CUT] if start > 0 or len(lines) > _TAIL_LINES else []) + lines[-_TAIL_LINES:])


def log_tails(directory: Path, *, failed: bool) -> dict[str, str]:
    tails = {}
    for name in ("stdout.log", "stderr.log", *(("build.log", "profiler.log") if failed else ())):
        with contextlib.suppress(OSError), (directory / name).open("rb") as file:
            tails[name] = tail(file)
    return {name: text for name, text in tails.items() if text}
