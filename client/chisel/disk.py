"""Files on the laptop: whole-or-nothing writes, locks, and chisel's own cache."""

import contextlib
import hashlib
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def write_atomically(path: Path, data: bytes, *, durable: bool = False) -> None:
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with draft.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        _replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _replace(draft: Path, path: Path) -> None:
    for _ in range(20 if sys.platform == "win32" else 0):
        try:
            draft.replace(path)
        except PermissionError:  # Windows refuses while another process reads the file
            time.sleep(0.05)
        else:
            return
    draft.replace(path)


@contextlib.contextmanager
def try_lock(path: Path) -> Iterator[bool]:
    """Whether we got the lock. It goes with the process, however that ends.

    filelock would add 80 ms of imports to every run.
    """
    with path.open("ab") as file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = True
        except (BlockingIOError, PermissionError):
            held = False
        except OSError:
            held = True  # a network drive without locks
        yield held


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def cache_dir() -> Path:
    if chosen := os.environ.get("CHISEL_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    # Not "chisel": that is the agent's folder when this machine is also a target.
    return platformdirs.user_cache_path("chisel-client", appauthor=False)


def recall(name: str) -> Any:
    """A cached value, or None. Everything cached is a guess that costs only time when lost."""
    try:
        return json.loads((cache_dir() / f"{name}.json").read_bytes())
    except (OSError, ValueError):
        return None


def remember(name: str, value: object) -> None:
    with contextlib.suppress(OSError):
        cache_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(cache_dir() / f"{name}.json", json.dumps(value).encode())


def client_id() -> str:
    """Names this laptop. Not the host name, which on a Mac changes with the network."""
    folder = cache_dir() / "client"
    with contextlib.suppress(OSError):
        if not folder.is_dir() or not os.listdir(folder):
            (folder / os.urandom(8).hex()).mkdir(mode=0o700, parents=True)
        return min(os.listdir(folder))  # two first runs at once still agree from then on
    import platform

    return platform.node()
