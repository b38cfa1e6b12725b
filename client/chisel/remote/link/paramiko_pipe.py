"""The link for laptops without OpenSSH."""

import contextlib
import logging
import socket
import threading
import time
from typing import Any

import paramiko

from chisel.errors import TargetError
from chisel.model.target import Target
from chisel.remote.link import ssh_config, ssh_errors
from chisel.remote.link.paramiko_login import Refused, log_in

_WINDOW_BYTES = 64 << 20  # the default 2 MB caps a distant host at 25 MB/s
_MOST_JUMPS = 8
_START_S = 60

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or it prints tracebacks


class ParamikoPipe:
    def __init__(self, target: Target, command: str, interactive: bool) -> None:
        assert target.ssh
        self._host, self._interactive = target.ssh, interactive
        self._transports: list[paramiko.Transport] = []
        self._stderr = b""
        settings = ssh_config.lookup(target.ssh)
        if target.port:
            settings["port"] = target.port
        if target.identity_file:
            settings.update(identityfile=[target.identity_file], identitiesonly="yes")
        if target.known_hosts:
            settings.update(pinned_in=target.known_hosts, hostkeyalias=target.name, stricthostkeychecking="yes")
        try:
            self._channel = self._connect(settings, 0).open_session(window_size=_WINDOW_BYTES, timeout=20)
            self._start(command)
        except (paramiko.SSHException, Refused, OSError, EOFError) as error:
            self.abort()
            reason = f"Could not resolve hostname: {error}" if isinstance(error, socket.gaierror) else str(error)
            raise ssh_errors.explain(self._host, 255, reason) from error
        # Unread stderr would use up the window that stdout shares.
        self._drainer = threading.Thread(target=self._drain_stderr, daemon=True)
        self._drainer.start()

    def _start(self, command: str) -> None:
        """paramiko would wait for ever for the server's answer."""
        limit = threading.Timer(_START_S, self.abort)
        limit.daemon = True
        limit.start()
        try:
            self._channel.exec_command(command)
        finally:
            limit.cancel()

    def _connect(self, settings: dict[str, Any], depth: int) -> paramiko.Transport:
        transport = paramiko.Transport(self._socket(settings, depth))
        self._transports.append(transport)
        log_in(transport, settings, self._interactive)
        transport.set_keepalive(10)
        return transport

    def _socket(self, settings: dict[str, Any], depth: int) -> Any:
        address = (settings["hostname"], settings["port"])
        if (jumps := settings.get("proxyjump", "none")).lower() != "none":
            if depth > _MOST_JUMPS:
                raise Refused("bad configuration: ProxyJump goes round in a circle")
            earlier, _, last = jumps.rpartition(",")
            jump = {**ssh_config.lookup(last), **({"proxyjump": earlier} if earlier else {})}
            transport = self._connect(jump, depth + 1)
            return transport.open_channel("direct-tcpip", address, ("127.0.0.1", 0), _WINDOW_BYTES, timeout=20)
        if settings.get("proxycommand"):
            return paramiko.ProxyCommand(settings["proxycommand"])
        connection = socket.create_connection(address, timeout=20)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # gives up on keep-alives that nobody acknowledges
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 30_000)
        return connection

    def _drain_stderr(self) -> None:
        while data := self._channel.recv_stderr(1 << 16):
            self._stderr = (self._stderr + data)[-8192:]

    def write(self, data: bytes) -> None:
        try:
            self._channel.sendall(data)
        except (paramiko.SSHException, EOFError) as error:
            raise BrokenPipeError from error

    def read(self, size: int) -> bytes:
        try:
            return self._channel.recv(size)
        except (paramiko.SSHException, EOFError):
            return b""

    def another(self, command: str) -> None:
        return None

    def failure(self) -> TargetError:
        self._drainer.join(2)
        code = self._channel.recv_exit_status() if self._wait_for_exit() else None
        return ssh_errors.explain(self._host, code, self._stderr.decode(errors="replace"))

    def _wait_for_exit(self) -> bool:
        deadline = time.monotonic() + 2
        while not self._channel.exit_status_ready() and time.monotonic() < deadline:
            time.sleep(0.005)
        return self._channel.exit_status_ready()

    def close(self) -> None:
        # The connection dies with us, so the agent must first have read our last frame.
        with contextlib.suppress(paramiko.SSHException, OSError, EOFError):
            self._channel.shutdown_write()
            self._wait_for_exit()
        self.abort()

    def abort(self) -> None:
        for transport in reversed(self._transports):
            with contextlib.suppress(paramiko.SSHException, OSError, EOFError):
                transport.close()
