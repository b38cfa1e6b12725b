"""Files on the laptop: whole-or-nothing writes, locks, and chisel's own cache."""

import contextlib
import errno
import hashlib
import itertools
import json
import os
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from chisel.errors import UsageError

_HEARTBEAT_S = 1.0
_STALE_S = 30.0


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


class LockStuck(UsageError):
    """The lock's holder has stopped updating its heartbeat."""


@contextlib.contextmanager
def try_lock(path: Path, *, strict: bool = False) -> Iterator[bool]:
    """Whether we got the lock. It goes with the process, however that ends.

    The holder keeps the file's date fresh. Where the file system refuses locks, as NFS without its lock daemon does,
    that date decides. It cannot tell a dead holder from one that slept, so a `strict` caller gets no lock there.
    filelock would add 80 ms of imports to every run.
    """
    with path.open("ab") as file, contextlib.ExitStack() as holding:
        file.seek(0)  # Windows locks the byte at this position
        try:
            _lock(file.fileno())
            held = True
        except (BlockingIOError, PermissionError):
            held = False
        except OSError:
            held = not strict and (path.stat().st_size == 0 or _is_stale(path))
        if held:
            with contextlib.suppress(OSError):
                _touch(path)
                file.truncate(1)  # says that the date counts, and needs no room on the disk
                holding.callback(file.truncate, 0)
            released = threading.Event()
            holding.callback(released.set)
            threading.Thread(target=_keep_fresh, args=(path, released), daemon=True).start()
        yield held


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _keep_fresh(path: Path, released: threading.Event) -> None:
    while not released.wait(_HEARTBEAT_S):
        with contextlib.suppress(OSError):
            _touch(path)


def _touch(path: Path) -> None:
    os.utime(path, (time.time(), time.time()))  # by our clock, since a file server's may differ


def _is_stale(path: Path) -> bool:
    """A holder that writes no heartbeat, such as the release with format 1, never counts as stale."""
    info = path.stat()
    return info.st_size > 0 and abs(time.time() - info.st_mtime) > _STALE_S


@contextlib.contextmanager
def wait_for_lock(path: Path, on_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Waits while the holder is at work. A suspended one would hold the lock for ever, and raises LockStuck."""
    stale_for_s = 0.0
    for attempt in itertools.count():
        with try_lock(path) as held:
            if held:
                yield
                return
        if attempt == 0:
            on_waiting()
        time.sleep(pause_s := min(0.1, 0.002 * (attempt + 1)))
        # A holder that woke from sleep together with us gets time for its next heartbeat.
        stale_for_s = stale_for_s + pause_s if _is_stale(path) else 0.0
        if stale_for_s > 3 * _HEARTBEAT_S:
            hint = "Continue it with `fg` or end it, and run this command again."
            raise LockStuck(f"Another chisel holds {path}, and seems to be suspended.", hint)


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


def recall(name: str, *, needs_checksum: bool = True) -> Any:
    """A cached value, or None unless it is just as `remember` wrote it. Losing one costs only time.

    Format 1 wrote no checksum. A caller that accepts such a file checks the value itself.
    """
    try:
        text, _, checksum = (cache_dir() / f"{name}.json").read_bytes().partition(b"\n")
        is_whole = int(checksum) == zlib.crc32(text) if checksum else not needs_checksum
        return json.loads(text) if is_whole else None
    except (OSError, ValueError, RecursionError):
        return None


def make_private_folder(path: Path) -> None:
    """On Windows it inherits the user's access list. Mode 0o700 would add an entry for which OpenSSH refuses keys."""
    path.mkdir(mode=0o777 if os.name == "nt" else 0o700, parents=True, exist_ok=True)


def remember(name: str, value: object) -> None:
    text = json.dumps(value).encode()
    with contextlib.suppress(OSError):
        make_private_folder(cache_dir())
        write_atomically(cache_dir() / f"{name}.json", b"%s\n%d" % (text, zlib.crc32(text)))


def client_id() -> str:
    """Names this laptop. Not the host name, which on a Mac changes with the network."""
    folder = cache_dir() / "client"
    with contextlib.suppress(OSError):
        if not folder.is_dir() or not os.listdir(folder):
            make_private_folder(folder / os.urandom(8).hex())
        return min(os.listdir(folder))  # two first runs at once still agree from then on
    import platform

    return platform.node()


def decode_text(data: bytes, errors: str = "replace") -> str:
    """Decodes a file that a user saved as UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    return data.decode(json.detect_encoding(data), errors)
