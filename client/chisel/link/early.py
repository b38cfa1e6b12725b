"""Opens the last run's SSH channel again, while the command line is still loading.

A channel takes two round trips to open. This one can only use a connection that is already up, so it logs in nowhere.
It is a guess: the run takes it only if it would itself have started the very same command.
"""

import contextlib
import os
import zlib

from chisel.link import sockets
from chisel.link.pipe import Child

# Each holds at most one, until `take`.
_notes: list[str] = []
_guesses: list[tuple[list[str], Child]] = []


def begin(arguments: list[str]) -> None:
    if arguments[:1] not in (["run"], ["profile"]) or not {"--dry-run", "-h", "--help"}.isdisjoint(arguments):
        return
    targets = [
        word if "=" in word else after
        for word, after in zip(arguments, [*arguments[1:], ""], strict=True)
        if word.startswith(("--host", "--gpu-type"))
    ]
    settings = sorted(item for item in os.environ.items() if item[0].startswith("CHISEL_"))
    with contextlib.suppress(OSError, ValueError):
        key = zlib.crc32(ascii([os.getcwd(), targets, settings]).encode())
        if note := sockets.private_path(f"last-{key:08x}"):
            _notes.append(note)
            with open(note, "rb") as file:
                argv = os.fsdecode(file.read()).split("\0")
            os.unlink(note)  # so that a wrong guess is made once
            _guesses.append((argv, Child(argv)))


def take(argv: list[str] | None) -> Child | None:
    """The process, if `argv` was guessed and its connection is up. The next command here will guess `argv`."""
    if _notes and (note := _notes.pop()) and argv:
        with contextlib.suppress(OSError):
            with open(draft := f"{note}.{os.getpid()}", "wb") as file:
                file.write(os.fsencode("\0".join(argv)))
            os.replace(draft, note)
    if _guesses:
        guessed, child = _guesses.pop()
        if guessed == argv and child.process.poll() is None:
            return child
        child.kill()
    return None
