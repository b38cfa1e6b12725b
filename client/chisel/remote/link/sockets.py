"""Where the control sockets of shared connections live."""

import contextlib
import os
import stat
import sys

# macOS allows 104 bytes, and ssh adds 17 to the name while it creates the socket.
_MOST_BYTES = 104 - 18


def private_path(name: str) -> str | None:
    """A short path in a folder that only this user can enter."""
    if sys.platform == "win32":
        return None
    for base in filter(None, (os.environ.get("XDG_RUNTIME_DIR"), "/tmp")):
        folder = os.path.join(base, f"chisel-{os.getuid()}")
        if len(os.fsencode(path := os.path.join(folder, name))) <= _MOST_BYTES:
            try:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(folder, 0o700)
                info = os.lstat(folder)
            except OSError:
                continue
            if stat.S_ISDIR(info.st_mode) and info.st_uid == os.getuid() and not info.st_mode & 0o077:
                return path
    return None
