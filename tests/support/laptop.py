"""A user's laptop with a project on it, and a configured target named `lab`."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import tomlkit

from support import ROOT, write

STANDINS = ROOT / "tests" / "standins"
NVIDIA_TOOLS = ("nvidia-smi", "nvcc", "nsys", "ncu")
AMD_TOOLS = ("rocminfo", "hipcc", "rocprofv3")
# A target in these tests sees only these of the machine's programs, and so never a real profiler or GPU.
_SYSTEM_TOOLS = (
    "ar as awk bash c++ cat cc chmod cmake cmp cp dirname dd echo env false find g++ gcc git grep head id ld ln ls make "
    "mkdir mv readlink rm sed seq sh sleep sort stdbuf tail touch tr true uname uv wc xcrun yes"
)


class Result(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def text(self):
        return self.stdout + self.stderr


class Laptop:
    def __init__(self, folder):
        self.folder, self.project, self.remote = folder, folder / "project", folder / "remote"
        self.bin, self.env = folder / "bin", {}
        self.host = {"remote_dir": str(self.remote), "path": [str(self.bin)]}
        self.name = "lab"
        self.prefix = []  # a command that chisel runs under
        self._started = []
        self.project.mkdir()
        self.bin.mkdir()

    def use_local(self, target_env):
        self.name = "local"
        self.env.update(target_env)

    def use_ssh(self, config, link="openssh"):
        write(self.folder, {"ssh_config": config})
        self.env.update(CHISEL_SSH_CONFIG=str(self.folder / "ssh_config"), CHISEL_SSH=link)

    def install(self, *tools, folder=None, **settings):
        """Put stand-ins on the target. `settings` become their STANDIN_ variables."""
        install_standins(folder or self.bin, tools, **{"log": self.folder / "calls", **settings})

    def calls(self, tool):
        """The argument lists that a stand-in did real work for."""
        return logged_calls(self.folder / "calls", tool)

    def write(self, files):
        write(self.project, files)

    def start(self, *arguments, cwd=None, **options):
        config = {"defaults": {"host": self.name}, "hosts": {self.name: self.host}}
        if self.name:
            write(self.folder, {"config.draft": tomlkit.dumps(config)})
            os.replace(self.folder / "config.draft", self.folder / "config.toml")
        env = {**os.environ, "CHISEL_CONFIG": str(self.folder / "config.toml"), **self.env}
        command = [*self.prefix, sys.executable, "-m", "chisel", *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        process = subprocess.Popen(
            command, cwd=cwd or self.project, env=env, encoding="utf-8", errors="replace", **pipes
        )
        self._started.append(process)
        return process

    def chisel(self, *arguments, expect=0, cwd=None):
        return finish(self.start(*arguments, cwd=cwd), expect)

    def json(self, command, *arguments, expect=0, cwd=None):
        return self.chisel(command, "--json", *arguments, expect=expect, cwd=cwd).json

    def out(self, *arguments, cwd=None):
        """What the program printed in `chisel run`."""
        return self.chisel("run", *arguments, cwd=cwd).stdout

    def close(self):
        for process in self._started:
            if process.poll() is None:
                process.kill()
                process.wait()
        for job in self.remote.glob("jobs/*/supervisor.json"):
            with contextlib.suppress(FileNotFoundError):  # a standby removes its own folder
                job.with_name("cancel").touch()


def read_until(stream, words):
    """The line that has them. It reads no further, so `finish` gets all the rest."""
    seen = b""
    while words.encode() not in seen or not seen.endswith(b"\n"):
        byte = os.read(stream.fileno(), 1)
        assert byte, f"it never said {words!r}: {seen.decode()}"
        seen += byte
    return seen.decode().splitlines()[-1]


def finish(process, expect=0):
    stdout, stderr = process.communicate()
    result = Result(process.args, process.returncode, stdout, stderr)
    assert result.returncode == expect, result.text[-6000:]
    assert "chisel/cli/" not in stderr, stderr  # a traceback of ours
    return result


def logged_calls(log, tool):
    entries = map(json.loads, log.read_text().splitlines()) if log.exists() else []
    return [entry[1:] for entry in entries if entry[0] == tool]


def install_standins(folder, tools, **settings):
    assignments = " ".join(f"STANDIN_{name.upper()}={shlex.quote(str(value))}" for name, value in settings.items())
    for tool in tools:
        script = STANDINS / {"nvcc": "compiler", "hipcc": "compiler"}.get(tool, tool.replace("-", "_"))
        start = shlex.join([sys.executable, "-S", "-B", f"{script}.py"])
        executable(folder / tool, f'STANDIN_TOOL={tool} {assignments} exec {start} "$@"')


def executable(path, script):
    write(path.parent, {path.name: f"#!/bin/sh\n{script}\n"})
    path.chmod(0o755)


def system_bin(folder):
    """A PATH for a target: ordinary tools, and a Python with no packages."""
    tools = Path(folder, "system-bin")
    tools.mkdir()
    paths = os.pathsep.join([str(Path(sys.executable).parent), os.defpath, os.environ["PATH"]])
    for name in _SYSTEM_TOOLS.split():
        if found := shutil.which(name, path=paths):
            (tools / name).symlink_to(found)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", Path(folder, "system-python")], check=True)
    executable(tools / "python3", f'exec {shlex.quote(str(Path(folder, "system-python/bin/python3")))} "$@"')
    return tools
