"""Keeps work that spends money from being cut off, by sleep or by a signal."""

import contextlib
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator

_CONTINUOUS, _SYSTEM_REQUIRED = 0x80000000, 0x1


@contextlib.contextmanager
def staying_awake(why: str) -> Iterator[bool]:
    """Asks the system not to sleep, and yields whether it agreed. The request ends with this process."""
    if sys.platform == "win32":
        import ctypes

        ask = ctypes.windll.kernel32.SetThreadExecutionState
        try:
            yield bool(ask(_CONTINUOUS | _SYSTEM_REQUIRED))
        finally:
            ask(_CONTINUOUS)
        return
    inhibit = ["systemd-inhibit", "--what=idle:sleep:handle-lid-switch", "--who=chisel", f"--why={why}"]
    # The command runs only once the system has agreed, and ends when our end of its input closes.
    argv = [*(["caffeinate", "-i", "-s"] if sys.platform == "darwin" else inhibit), "/bin/sh", "-c", "echo; read x"]
    try:
        helper = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    except OSError:
        yield False
        return
    import select

    assert helper.stdout
    with helper:
        agreed = bool(select.select([helper.stdout], [], [], 3)[0] and helper.stdout.read(1))
        if not agreed:
            helper.kill()
        yield agreed


@contextlib.contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """Turns signals into KeyboardInterrupt. A cancelled CI job kills the scheduler too, so we must clean up here."""
    is_ours = (
        threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    )
    if is_ours:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
