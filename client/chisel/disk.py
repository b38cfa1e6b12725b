"""Files on the laptop: whole-or-nothing writes, locks, and chisel's own cache."""

import contextlib
import errno
import hashlib
import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


def write_atomically(path: Path, data: bytes, *, durable: bool = False, private: bool = False) -> None:
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)) as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        _replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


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


@contextlib.contextmanager
def wait_for_lock(path: Path, on_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    for attempt in itertools.count():
        with try_lock(path) as held:
            if held:
                yield
                return
        if attempt == 0:
            on_waiting()
        time.sleep(min(0.1, 0.002 * (attempt + 1)))


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def cache_dir() -> Path:
    if chosen := os.environ.get("CHISEL_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    # Not "chisel": that is the agent's folder when this machine is also a target.
    return platformdirs.user_cache_path("chisel-client", appauthor=False)


def state_dir() -> Path:
    """Unlike the cache, this must not be lost: it lists the droplets that are billing."""
    if chosen := os.environ.get("CHISEL_STATE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state").absolute() / "chisel"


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
