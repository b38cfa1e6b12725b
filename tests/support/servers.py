"""SSH servers on loopback: OpenSSH's sshd, and one inside this process for machines without it."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import paramiko
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support import wait_until
from support.sockets import reserve_port


def make_key(path, passphrase=None):
    """Writes a key pair, and returns the public line."""
    key = Ed25519PrivateKey.generate()
    lock = serialization.BestAvailableEncryption(passphrase.encode()) if passphrase else serialization.NoEncryption()
    path.touch(0o600)
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, lock))
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
    Path(f"{path}.pub").write_text(public + "\n")
    return public


def find_sshd():
    return shutil.which("sshd", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/local/sbin"]))


class Server:
    port: int

    def __init__(self, folder, env):
        """Keys that are in the folder already are used as they are."""
        self.folder, self.env = folder, {"HOME": str(folder / "home"), **env}
        (folder / "home").mkdir(parents=True, exist_ok=True)
        self.user_key = folder / "user_key"
        self.authorized = folder / "authorized_keys"
        if not self.authorized.exists():
            self.host_key = make_key(folder / "host_key")
            self.authorized.write_text(make_key(self.user_key) + "\n")

    def client_config(self, alias, port=None, **options):
        """An ssh_config block that reaches this server and trusts its key."""
        known_hosts = self.folder / "known_hosts"
        known_hosts.write_text(f"{self.folder.name} {self.host_key}\n")
        settings = {
            "HostName": "127.0.0.1",
            "Port": port or self.port,
            "User": getpass.getuser(),
            "HostKeyAlias": self.folder.name,
            "IdentityFile": self.user_key,
            "UserKnownHostsFile": known_hosts,
            **options,
        }
        return f"Host {alias}\n" + "".join(f"  {key} {value}\n" for key, value in settings.items() if value)


class Sshd(Server):
    def __init__(self, folder, env, *settings):
        super().__init__(folder, env)
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        self.port = reserve_port()
        options = [
            "ListenAddress=127.0.0.1",
            f"AuthorizedKeysFile={self.authorized}",
            "StrictModes=no",
            "UsePAM=no",
            "PidFile=none",
            "PasswordAuthentication=no",
            "MaxStartups=100",
            "KexAlgorithms=curve25519-sha256@libssh.org",  # the default costs many times the CPU time
            "SetEnv=" + " ".join(f'"{name}={value}"' for name, value in self.env.items()),
            *settings,
        ]
        log = folder / "sshd.log"
        log.unlink(missing_ok=True)
        command = [find_sshd(), "-D", "-f", os.devnull, "-h", folder / "host_key", "-p", str(self.port), "-E", log]
        self._process = subprocess.Popen(command + [word for option in options for word in ("-o", option)])
        wait_until(lambda: self._process.poll() is not None or (log.exists() and "listening" in log.read_text()))
        assert self._process.poll() is None, log.read_text()

    @property
    def pid(self):
        return self._process.pid

    def stop(self):
        self._process.terminate()
        self._process.wait()


class InProcessServer(Server):
    def __init__(self, folder, env, forced_command=None):
        super().__init__(folder, env)
        self.forced_command = forced_command
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._transports = []
        spawn(self._accept)

    def _accept(self):
        while True:
            transport = paramiko.Transport(self._listener.accept()[0])
            transport.add_server_key(paramiko.Ed25519Key.from_private_key_file(str(self.folder / "host_key")))
            transport.start_server(threading.Event(), _Sessions(self))
            self._transports.append(transport)

    def stop(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # or the thread in accept() keeps it listening
        self._listener.close()
        for transport in self._transports:
            transport.close()


class _Sessions(paramiko.ServerInterface):
    def __init__(self, server):
        self._server = server

    def get_allowed_auths(self, username):
        return "publickey"

    def check_auth_publickey(self, username, key):
        allowed = key.get_base64() in self._server.authorized.read_text()
        return paramiko.AUTH_SUCCESSFUL if allowed else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        spawn(self._execute, channel, self._server.forced_command or command)
        return True

    def _execute(self, channel, command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "SSH_CONNECTION": "loopback", **self._server.env}
        with subprocess.Popen(["/bin/sh", "-c", command], env=env, cwd=env["HOME"], **pipes) as process:

            def feed(data):
                process.stdin.write(data)
                process.stdin.flush()

            spawn(pump, channel.recv, feed, process.stdin.close)
            errors = spawn(pump, process.stderr.read1, channel.sendall_stderr)
            pump(process.stdout.read1, channel.sendall)
            errors.join()
        channel.send_exit_status(process.returncode if process.returncode >= 0 else 128 - process.returncode)
        channel.close()


def pump(read, write, done=lambda: None):
    try:
        while data := read(1 << 16):
            write(data)
    finally:
        done()


def spawn(function, *arguments):
    """A background thread that ends quietly when its socket or pipe is closed under it."""

    def run():
        with contextlib.suppress(OSError, EOFError, ValueError, paramiko.SSHException):
            function(*arguments)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
