"""The logs that explain a droplet's failed set-up."""

from __future__ import annotations

import contextlib
import os
import subprocess

_FILES = {
    "cloud-init.log": "/var/log/cloud-init.log",
    "cloud-init-output.log": "/var/log/cloud-init-output.log",
    "apt-history.log": "/var/log/apt/history.log",
    "apt-term.log": "/var/log/apt/term.log",
    "dpkg.log": "/var/log/dpkg.log",
}
_COMMANDS = {
    "cloud-init-status.txt": ("cloud-init", "status", "--long"),
    "watchdog.log": ("journalctl", "--no-pager", "--lines=200", "--unit=chisel-watchdog"),
    "kernel.log": ("journalctl", "--no-pager", "--lines=500", "--dmesg"),
}
_MOST_BYTES = 256 << 10
_PATIENCE_S = 5


def gather() -> dict[str, str]:
    logs = {}
    for name, path in _FILES.items():
        with contextlib.suppress(OSError), open(os.environ.get("CHISEL_SYSROOT", "") + path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _MOST_BYTES))
            logs[name] = file.read(_MOST_BYTES)
    for name, argv in _COMMANDS.items():
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_S)
            logs[name] = (done.stdout + done.stderr)[-_MOST_BYTES:]
    return {name: data.decode(errors="replace") for name, data in logs.items()}
