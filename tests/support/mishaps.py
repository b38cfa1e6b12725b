"""One run through sshd with one fault at a chosen stage, and what must hold afterwards."""

import contextlib
import errno
import json
import os
import random
import shlex
import signal
import subprocess
from pathlib import Path

from chisel_agent import processes
from support import wait_for, wait_until
from support.laptop import Laptop, executable
from support.proxy import Proxy
from support.servers import Sshd

FAULTS = ("cut", "kill client", "kill agent", "fill laptop", "fill target")
STAGES = ("login", "install", "upload", "submit", "program", "download", "end")
_LINES = "".join(f"{number}\n" for number in range(1, 20_001))
_HANG_S = 180


def can_mount():
    with contextlib.suppress(OSError):
        trial = ["unshare", "-Urm", "mount", "-t", "tmpfs", "none", "/tmp"]
        return subprocess.run(trial, capture_output=True).returncode == 0
    return False


class SmallDisk:
    """A tmpfs that exists only for commands that start with `enter`, and for us under `seen`."""

    def __init__(self, folder, size_bytes):
        script = f"mount -t tmpfs -o size={size_bytes} none {shlex.quote(str(folder))} && echo && read line"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen(["unshare", "-Urm", "sh", "-c", script], **pipes)
        assert self._holder.stdout.readline(), "the tmpfs was not mounted"
        self.enter = ["nsenter", "-t", str(self._holder.pid), "-U", "-m", "--preserve-credentials"]
        self.seen = Path(f"/proc/{self._holder.pid}/root{folder}")

    def fill(self):
        with open(self.seen / "filler", "wb", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC

    def free(self):
        (self.seen / "filler").unlink(missing_ok=True)

    def close(self):
        self._holder.communicate()


class Mishap:
    def __init__(self, folder, target_env, fault, stack, data_bytes):
        self.laptop, self.fault, self.struck = Laptop(folder), fault, False
        self._data, self._results, self._disk = random.Random(0).randbytes(data_bytes), folder / "results", None
        self._seen = {"results": self._results, "remote": self.laptop.remote}
        settings = self._mount("remote" if fault == "fill target" else "results", stack) if "fill" in fault else []
        self._sshd = Sshd(folder / "sshd", target_env, *settings)
        self.proxy = Proxy(self._sshd.port)
        self.proxy.fault = self._strike
        for close in (self._sshd.stop, self.proxy.stop, self.laptop.close):
            stack.callback(close)
        self.laptop.use_ssh(self._sshd.client_config("lab", port=self.proxy.port))
        self.laptop.env["CHISEL_CACHE_DIR"] = str(self._results / "cache")
        self.laptop.write({"data": self._data})

    def _mount(self, name, stack):
        self._seen[name].mkdir()
        self._disk = SmallDisk(self._seen[name], 4 * len(self._data) + (16 << 20))
        stack.callback(self._disk.close)
        self._seen[name] = self._disk.seen
        if name == "results":
            self.laptop.prefix = [*self._disk.enter, f"--wd={self.laptop.project}"]
            return []
        login = self.laptop.folder / "login"
        executable(login, f'exec /usr/bin/{shlex.join(self._disk.enter)} /bin/sh -c "$SSH_ORIGINAL_COMMAND"')
        return [f"ForceCommand={login}"]

    def play(self, stage, generator):
        """Returns how it ended. Raises AssertionError if anything was lost, repeated, half-written or unclear."""
        folder, size = self.laptop.folder, len(self._data)
        spans = {
            "login": ("up", 0, 3000),
            "install": ("up", 8000, 100_000),
            "upload": ("up", size // 4, size),
            "download": ("down", size // 4, size),
            "end": ("down", size, size + 40_000),
        }
        if stage in spans:
            direction, low, high = spans[stage]
            self.proxy.cut_at[direction] = generator.randrange(low, high)
        program = (
            f"echo >> {folder}/began; seq 10000; {wait_for(folder / 'go')}; "
            f"seq 10001 20000; cp data copy && echo >> {folder}/ended"
        )
        self._run = ("run", "--json", "-o", self._results, "-f", "data", "--pull", "copy", program)
        self._client = self.laptop.start(
            *self._run, stderr=subprocess.PIPE if stage != "program" else subprocess.DEVNULL
        )
        if stage == "submit":
            self._wait_to_strike(lambda: any(self._seen["remote"].glob("workspaces/*/0")))
        elif stage == "program":
            self._wait_to_strike((folder / "began").exists)
        (folder / "go").touch()
        first = self._ending(self._client)
        assert self.struck, "the run ended before the fault"
        return "completed" if first == "ok" and self._is_whole() else self._recover()

    def _wait_to_strike(self, condition):
        wait_until(condition, pause_s=0.001)
        self._strike()

    def _strike(self):
        self.struck = True
        if self._disk:
            self._disk.fill()
        elif self.fault == "cut":
            self.proxy.cut()
        elif self.fault == "kill client":
            self._client.kill()
        else:
            for pid in processes.descendants(self._sshd.pid):
                with contextlib.suppress(OSError):
                    if b"\0-I\0-S\0" in Path(f"/proc/{pid}/cmdline").read_bytes():
                        os.kill(pid, signal.SIGKILL)

    def _ending(self, process):
        stdout, stderr = process.communicate(timeout=_HANG_S)
        assert "Traceback" not in (stderr or ""), stderr
        for path in self._seen["results"].glob("*/run.json"):
            json.loads(path.read_bytes())
        assert all(path.read_bytes() == self._data for path in self._seen["results"].glob("*/artifacts/*"))
        if process.returncode == -signal.SIGKILL:
            return "killed"
        self.said = json.loads(stdout)
        assert (self.said["status"] == "ok") == (process.returncode == 0)
        assert process.returncode == 0 or all(self.said["error"].values())
        return self.said["status"]

    def _is_whole(self):
        directory = self._seen["results"] / self.said["run_id"]
        assert (directory / "stdout.log").read_text() == _LINES
        assert (directory / "artifacts/copy").read_bytes() == self._data
        assert (self.laptop.folder / "began").read_text() == "\n", "the program ran twice"
        return True

    def _recover(self):
        if self._disk:
            self._disk.free()
        if self._ending(self.laptop.start("attach", "--json", "-o", self._results)) == "ok" and self._is_whole():
            return "completed on attach"
        if (self.laptop.folder / "ended").exists():
            # Only a full target may fail a program that got to its end, and its result must still be there.
            assert self.fault == "fill target", self.said
            assert "No space" in self.said["error"]["message"], self.said
            assert any(path.read_bytes() == self._data for path in self._seen["remote"].glob("workspaces/*/0/copy"))
        (self.laptop.folder / "began").unlink(missing_ok=True)
        assert self._ending(self.laptop.start(*self._run)) == "ok" and self._is_whole(), self.said
        return "failed clearly, and ran again"


def play(folder, target_env, fault, stage, seed, data_bytes=4 << 20):
    with contextlib.ExitStack() as stack:
        return Mishap(folder, target_env, fault, stack, data_bytes).play(stage, random.Random(seed))


def crowd(folder, target_env, count, *settings):
    """Laptops with a project each, of one name, all at once on one account of one host."""
    with contextlib.ExitStack() as stack:
        sshd = Sshd(folder / "sshd", target_env, *settings)
        stack.callback(sshd.stop)
        clients = []
        for number in range(count):
            (folder / str(number)).mkdir()
            laptop = Laptop(folder / str(number))
            stack.callback(laptop.close)
            laptop.host["remote_dir"], laptop.env["CHISEL_CACHE_DIR"] = (
                str(folder / "remote"),
                str(laptop.folder / "cache"),
            )
            laptop.use_ssh(sshd.client_config("lab", ConnectTimeout=60 + number))  # so, a master of its own
            laptop.write({"same": str(number), f"own-{number}": "", "shared": bytes(2 << 20)})
            clients.append(laptop)
        program = f"touch {folder}/up-$(cat same); {wait_for(folder / 'go')}; cp same out; ls"
        started = [laptop.start("run", "--json", "-f", ".", "--pull", "out", program) for laptop in clients]
        wait_until(
            lambda: len(list(folder.glob("up-*"))) + sum(p.poll() is not None for p in started) == count, _HANG_S
        )
        (folder / "go").touch()
        for number, process in enumerate(started):
            run = json.loads(process.communicate(timeout=_HANG_S)[0])
            assert run["status"] == "ok", run["error"]
            listing = Path(run["directory"], "stdout.log").read_text().split()
            assert listing == ["out", f"own-{number}", "same", "shared"]
            assert Path(run["directory"], "artifacts/out").read_text() == str(number)
        return "each saw only its own files"
