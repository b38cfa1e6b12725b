"""A PostgreSQL cluster of our own, on loopback."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from support import wait_until
from support.sockets import reserve_port


def find_postgres():
    """The folder of its programs. Debian keeps them off PATH."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), *filter(None, [shutil.which("initdb")])]
    return Path(found[-1]).resolve().parent if found else None


class Postgres:
    def __init__(self, durable=False):
        self._bin, self._durable, self._names = find_postgres(), durable, itertools.count()
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="chisel-postgres-")), reserve_port()
        self._as = {"cwd": self.folder}
        if hasattr(os, "geteuid") and os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(self.folder, "nobody")
            self._as["user"] = "nobody"
        options = ["--username=broker", "--auth=trust", "--no-sync", "--encoding=UTF8", "--no-locale"]
        subprocess.run([self._bin / "initdb", "data", *options], check=True, capture_output=True, **self._as)
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories="]
        settings += [] if self._durable else ["fsync=off"]
        command = [self._bin / "postgres", "-D", "data", *(word for entry in settings for word in ("-c", entry))]
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stderr=log, **self._as)
        wait_until(self._answers)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        try:
            psycopg.connect(self._url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def _url(self, name):
        return f"postgresql://broker@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"broker_{next(self._names)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)
