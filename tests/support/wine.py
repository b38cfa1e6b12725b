"""A Windows laptop: Windows Python under Wine, with a legacy code page, and a space and accents in every path."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import ROOT
from support.customer import Customer
from support.laptop import STANDINS

_PATH_VARIABLES = ("CHISEL_CONFIG", "CHISEL_SSH_CONFIG", "CHISEL_STATE_DIR", "CHISEL_CACHE_DIR")


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


class _Process(subprocess.Popen):
    def communicate(self):
        """Unlike Windows, Wine hands its standard error on to the scheduler, so that pipe may never close."""
        stdout = self.stdout.read()
        self.wait()
        os.set_blocking(self.stderr.fileno(), False)
        return stdout, (self.stderr.buffer.read() or b"").decode(errors="replace")


class WindowsLaptop(Customer):
    def __init__(self, folder, cloud):
        home = Path(os.environ.get("WINDOWS_PYTHON", "/nonexistent"))
        search = os.pathsep.join(["/usr/lib/wine", os.environ["PATH"]])
        self._wine, self._server = (shutil.which(name, path=search) for name in ("wine64", "wineserver"))
        if not ((home / "ready").exists() and self._wine):
            assert "WINDOWS_PYTHON" not in os.environ, "WINDOWS_PYTHON has no Python, or Wine is missing"
            pytest.skip("needs Wine, and WINDOWS_PYTHON set to what tests/support/build_windows_python.sh made")
        super().__init__(folder / "Zoë's laptop", cloud)
        self._python = home / "python.exe"
        packages = (STANDINS / "wine_site", ROOT / "client", ROOT / "remote_agent")
        self.env.update(
            WINEPREFIX=str(folder / "wine"),
            WINEDEBUG="-all",
            WINEDLLOVERRIDES="mscoree,mshtml=",  # it would offer to download them
            LC_ALL="C.UTF-8",
            PYTHONUTF8="0",
            PYTHONPATH=";".join(map(windows_path, packages)),
            CHISEL_CONFIG=str(self.config),
            CHISEL_RECONNECT_S="30",
        )
        # Wine's own services start now, since they would hold the pipes of the first command open.
        Path(self.env["WINEPREFIX"]).mkdir()
        quiet = {"env": self._environment(), "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "check": True}
        subprocess.run([self._server, "--persistent"], **quiet)
        subprocess.run([self._wine, "wineboot", "--init"], **quiet)

    def _environment(self):
        paths = {name: windows_path(self.env[name]) for name in _PATH_VARIABLES}
        return {**os.environ, **self.env, **paths}

    def python(self, *arguments, cwd=None):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [self._wine, self._python, *map(str, arguments)]
        self._started.append(
            _Process(
                command, cwd=cwd or self.project, env=self._environment(), encoding="utf-8", errors="replace", **pipes
            )
        )
        return self._started[-1]

    def start(self, *arguments, cwd=None):
        return self.python("-m", "chisel", *arguments, cwd=cwd)

    def shut_lid(self):
        """Ends the programs of this laptop's own Wine prefix."""
        subprocess.run([self._server, "--kill"], env=self._environment())
