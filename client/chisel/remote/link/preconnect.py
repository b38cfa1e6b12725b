"""Starts the last run's ssh commands, or its local agent, again, while the command line is still loading.

A channel takes two round trips to open. This one can only use a connection that is already up, so it logs in nowhere.
Each is a guess: the run takes it only if it would itself have started the very same command.
"""

import contextlib
import json
import os
import zlib

from chisel.remote.link import sockets
from chisel.remote.link.pipe import Child

_notes: list[str] = []  # at most one, until `settle`
_guesses: dict[tuple[str, ...], Child] = {}


def begin(arguments: list[str]) -> None:
    if arguments[:1] not in (["run"], ["profile"]) or not {"--dry-run", "-h", "--help"}.isdisjoint(arguments):
        return
    targets = [
        word if "=" in word else after
        for word, after in zip(arguments, [*arguments[1:], ""], strict=True)
        if word.startswith(("--host", "--gpu-type"))
    ]
    settings = sorted(item for item in os.environ.items() if item[0].startswith("CHISEL_"))
    with contextlib.suppress(OSError, ValueError, TypeError, LookupError):  # a damaged note is only a bad guess
        key = zlib.crc32(ascii([os.getcwd(), targets, settings]).encode())
        if note := sockets.private_path(f"next-{key:08x}"):
            _notes.append(note)
            with open(note, "rb") as file:
                commands = json.load(file)
            os.unlink(note)  # so that a wrong guess is made once
            for argv in commands:
                _guesses[tuple(argv)] = Child(argv)


def take(argv: list[str]) -> Child | None:
    """The process, if `argv` was guessed."""
    return _guesses.pop(tuple(argv), None)


def settle(for_next_time: list[list[str]]) -> None:
    """Ends the processes that were guessed wrongly, and stores better guesses for the next run."""
    while _guesses:
        _guesses.popitem()[1].kill()
    if _notes and (note := _notes.pop()) and for_next_time:
        from pathlib import Path  # loaded by now, and too slow for `begin`

        from chisel import disk

        with contextlib.suppress(OSError):
            disk.write_atomically(Path(note), json.dumps(for_next_time).encode())
