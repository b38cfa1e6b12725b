"""Keeps work that spends money from being cut off, by sleep or by a signal."""

import _thread
import contextlib
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator

_CONTINUOUS, _SYSTEM_REQUIRED = 0x80000000, 0x1
_RESEND_AFTER_S = 0.1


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
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    report = sys.unraisablehook

    def resend(dropped: "sys.UnraisableHookArgs") -> None:
        """Python drops an interrupt that lands in a finalizer. It would drop one that was raised in this hook too."""
        if issubclass(dropped.exc_type, KeyboardInterrupt):
            threading.Timer(_RESEND_AFTER_S, _thread.interrupt_main, [signal.SIGTERM]).start()
        else:
            report(dropped)

    sys.unraisablehook = resend
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sys.unraisablehook = report
