"""Reads the output of what `setup` left running, for as long as any of it runs, and keeps the end in a file.

Without a reader, a server would die of SIGPIPE or block on a full pipe. Its argument is the file. When that is
full it is renamed with the suffix .1, in place of the previous one.
"""

from __future__ import annotations

import contextlib
import os
import sys

MOST_BYTES = 1 << 20


def keep(source: int, path: str) -> None:
    while data := os.read(source, 1 << 16):
        # On a full disk the output is lost, and the server goes on.
        with contextlib.suppress(OSError), open(
            os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab"
        ) as log:
            log.write(data)
            if log.tell() >= MOST_BYTES:
                os.replace(path, path + ".1")


if __name__ == "__main__":
    keep(0, sys.argv[1])
