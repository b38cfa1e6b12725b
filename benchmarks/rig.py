"""What the benchmarks of the link share: a real sshd behind a loopback proxy, and chisel and ssh set up to reach it."""

import contextlib
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.proxy import Proxy
from support.servers import Sshd

CHISEL = Path(sys.executable).with_name("chisel")


class Rig:
    def __init__(self, folder, proxy):
        self.folder, self.project, self.proxy = folder, folder / "project", proxy
        self.project.mkdir()
        master = ["-o", "ControlMaster=auto", "-o", f"ControlPath={folder}/master", "-o", "ControlPersist=60"]
        self.ssh_flags = ["-F", str(folder / "ssh_config"), *master]
        self.ssh = ["ssh", *self.ssh_flags]
        self.rsync = ["rsync", "-az", "-e", shlex.join(self.ssh)]
        self.env = {
            **os.environ,
            # Bytecode is cached, as it is in any installed copy.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
            "CHISEL_SSH_CONFIG": str(folder / "ssh_config"),
            "CHISEL_SSH_PERSIST": "60",
            "CHISEL_CONFIG": str(folder / "config.toml"),
            "CHISEL_CACHE_DIR": str(folder / "cache"),
            "CHISEL_REMOTE_DIR": str(folder / "remote"),
        }

    def call(self, *command):
        result = subprocess.run(command, cwd=self.project, env=self.env, capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"{shlex.join(map(str, command))} failed:\n{result.stderr}")
        return result.stdout

    def time(self, *command):
        began = time.perf_counter()
        self.call(*command)
        return time.perf_counter() - began

    def chisel_run(self, *arguments):
        return self.call(CHISEL, "run", "--host", "lab", *arguments)


@contextlib.contextmanager
def rig(**line):
    """`line` describes the proxy. Without it, both sides talk to sshd directly."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        server = Sshd(folder / "sshd", {}, "Subsystem=sftp internal-sftp")
        stack.callback(server.stop)
        proxy = Proxy(server.port, **line) if line else None
        if proxy:
            stack.callback(proxy.stop)
        (folder / "ssh_config").write_text(server.client_config("lab", port=proxy and proxy.port))
        yield Rig(folder, proxy)


def compare(ways, rounds, warm_up=1):
    """Each way returns its seconds; the first is the baseline. They alternate, so that both meet the same noise."""
    times = zip(*[[way() for way in ways.values()] for _ in range(warm_up + rounds)][warm_up:], strict=True)
    medians = []
    for label, seconds in zip(ways, times, strict=True):
        low, median, high = (1000 * pick(seconds) for pick in (min, statistics.median, max))
        medians.append(median)
        print(f"  {label:<26} median {median:6.0f} ms, range {low:.0f} to {high:.0f}")
    print(f"  chisel is {medians[0] / medians[1]:.2f}x as fast, and takes {medians[1] / medians[0]:.2f}x the time")
