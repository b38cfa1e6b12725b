"""Shows a test each message between a laptop's commands and their agent, and lets it hold or cut the link there."""

import contextlib
import json
import shlex
import shutil
import socket
import sys

import pytest

from support.laptop import STANDINS, executable
from support.servers import spawn

# A run asks the watchdog at three stages. The boot comes first, and the others are known by a key of their request.
_DROPLET_STAGES = {"cap_in_s": "on entering", "leave": "on leaving"}


class Wiretap:
    """`on_message` gets a name such as "sending ack". It returns None, "cut before", "cut after" or "garble"."""

    def __init__(self, customer):
        if not (ssh := shutil.which("ssh")):
            pytest.skip("needs OpenSSH's ssh")
        self.on_message = lambda name: None
        self._stage = None
        self._listener = socket.create_server(("127.0.0.1", 0))
        tap = shlex.join([sys.executable, "-S", str(STANDINS / "ssh.py"), str(self._listener.getsockname()[1]), ssh])
        script = f'case "$CHISEL_SCHEDULER/$*" in /*chisel-agent*) exec {tap} "$@";; esac; exec {shlex.quote(ssh)} "$@"'
        executable(customer.bin / "ssh", script)
        spawn(self._serve)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _serve(self):
        while True:
            connection = self._listener.accept()[0]
            with connection, contextlib.suppress(OSError, ValueError):  # that ssh may have been killed
                verdict = self.on_message(self._name(*json.loads(connection.makefile().readline())))
                connection.sendall(f"{verdict or 'pass'}\n".encode())

    def _name(self, direction, kind, keys):
        if kind != "droplet":
            return f"{direction} {kind}"
        if direction == "sending":
            unknown = "at boot" if self._stage in (None, "at boot") else "otherwise"
            self._stage = next((stage for key, stage in _DROPLET_STAGES.items() if key in keys), unknown)
        return f"{direction} droplet {self._stage}"
