"""The machine behind a droplet: a folder for its root, an SSH server, and as much of cloud-init and systemd as it needs.

It is set up from the order's own user_data. The watchdog and the agent that run on it are the real ones.
"""

import configparser
import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import threading
import time

import yaml

from support import processes, wait_until, write
from support.laptop import AMD_TOOLS, NVIDIA_TOOLS, executable, install_standins
from support.servers import InProcessServer, Sshd, find_sshd, make_key

_GATE = "echo 'Please wait while we get your droplet ready...'"
_UNIT = "chisel-watchdog.service"


def has_real_sshd():
    """Only root's sshd can log root in."""
    return sys.platform == "linux" and os.geteuid() == 0 and find_sshd() is not None


class Machine:
    def __init__(self, droplet):
        self.droplet, cloud = droplet, droplet.cloud
        self.root = cloud.folder / str(droplet.id)
        self.bin, self.state = self.root / "bin", self.root / "var/lib/chisel"
        self.env = {
            **cloud.target_env,
            "PATH": f"{self.bin}:{cloud.target_env['PATH']}",
            "CHISEL_SYSROOT": str(self.root),
            "CHISEL_METADATA_URL": f"{cloud.url}/machines/{droplet.id}/metadata/v1.json",
        }
        self.server = self.watchdog = None
        self.disk_is_full = self.watchdog_is_broken = self._service_wanted = False
        self._sessions, self._gate_ends, self._lock = [], None, threading.RLock()
        self.user_data = yaml.safe_load(droplet.order.get("user_data") or "{}")
        executable(self.bin / "systemctl", f'echo "$*" >> {self.root}/systemctl.log')
        executable(self.bin / "cloud-init", "echo 'status: done'")
        # The real one would try port 22.
        scan = f'exec {shutil.which("ssh-keyscan")} -p "$(cat {self.root}/run/port)" "$@"'
        can_scan = has_real_sshd() and shutil.which("ssh-keyscan")
        executable(self.bin / "ssh-keyscan", scan if can_scan else f"cat {self.root}/etc/ssh/host_key.pub")
        for tool in ("apt-get", "apt-cache"):  # never this machine's own
            executable(self.bin / tool, "exit 100")
        tools = cloud.image_tools
        if tools is None:
            tools = AMD_TOOLS if droplet.order["image"] == "gpu-amd-base" else NVIDIA_TOOLS
        install_standins(self.bin, tools, log=cloud.folder / "calls")
        if "hipcc" in tools and cloud.image_tools is None:
            write(self.root, {"include/hip/hip_runtime.h": ""})
        cloud.customise(self)

    def run(self, ended):
        """Until the droplet is deleted."""
        try:
            self._take_keys()
            self.boot(gate_s=self.droplet.cloud.faults.login_gate_s)
            while not ended.wait(0.05):
                with self._lock:
                    self._supervise()
        finally:
            self.power_off()

    def _take_keys(self):
        folder = self.root / "etc/ssh"
        write(self.root, {"root/.ssh/authorized_keys": "\n".join(self.droplet.public_keys) + "\n"})
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "authorized_keys").symlink_to(self.root / "root/.ssh/authorized_keys")
        make_key(folder / "host_key")
        if keys := self.user_data.get("ssh_keys"):
            write(folder, {"host_key": keys["ed25519_private"], "host_key.pub": keys["ed25519_public"]})

    def boot(self, gate_s=0, cloud_init=True):
        with self._lock:
            shutil.rmtree(self.root / "run", ignore_errors=True)
            if cloud_init and not self.droplet.cloud.faults.ignores_user_data:
                before = self._systemctl_calls()
                script = "\n".join(self.user_data.get("bootcmd", []))
                subprocess.run(["/bin/sh"], input=script.encode(), env=self.env, stderr=subprocess.DEVNULL, check=True)
                # Without --no-block, a real boot would wait for itself for ever.
                self._service_wanted = f"start --no-block {_UNIT}" in self._systemctl_calls()[len(before) :]
            self._service_wanted |= f"enable {_UNIT}" in self._systemctl_calls() and self._unit().has_section("Install")
            self._gate_ends = time.monotonic() + gate_s if gate_s else None
            self._supervise()
            self._start_sshd()
            self.droplet.status = "active"

    def _systemctl_calls(self):
        log = self.root / "systemctl.log"
        return log.read_text().splitlines() if log.exists() else []

    def _unit(self):
        unit = configparser.ConfigParser(interpolation=None)
        unit.read(self.root / "etc/systemd/system" / _UNIT)
        return unit

    def _supervise(self):
        if self._gate_ends and time.monotonic() > self._gate_ends:
            # As on the real image: sshd restarts, and connections that are open keep the forced command.
            self._gate_ends = None
            if has_real_sshd():
                self._sessions += processes.children(self.server.pid)
            self.server.stop()
            self._start_sshd()
        is_down = self.watchdog is None or self.watchdog.poll() is not None
        if self._service_wanted and is_down and not self.watchdog_is_broken:
            service = self._unit()["Service"]
            if self.watchdog is None or service.get("Restart") == "always":
                python, *words = shlex.split(service["ExecStart"])
                assert python == "/usr/bin/python3"
                argv = [sys.executable, *(f"{self.root}{word}" if word.startswith("/") else word for word in words)]
                limit = ["/bin/sh", "-c", 'ulimit -f 0; exec "$@"', "sh"] * self.disk_is_full
                with (self.root / "journal").open("ab") as journal:
                    self.watchdog = subprocess.Popen([*limit, *argv], env=self.env, stderr=journal, cwd="/")

    def _start_sshd(self):
        folder, forced = self.root / "etc/ssh", _GATE if self._gate_ends else None
        env = {**self.env, "HOME": str(self.root / "root")}
        (self.root / "root").mkdir(exist_ok=True)
        write(folder, {"sshd_config": f"Match User root\n        ForceCommand {forced}\n" if forced else ""})
        if has_real_sshd():
            self.server = Sshd(folder, env, *[f"ForceCommand={forced}"] * bool(forced))
        else:
            self.server = InProcessServer(folder, env, forced)
        self.droplet.cloud.route(self.droplet.address, self.server.port)
        write(self.root, {"run/port": str(self.server.port)})

    def power_off(self):
        with self._lock:
            self._service_wanted, self._gate_ends = False, None
            self.droplet.cloud.route(self.droplet.address, None)
            if self.server:
                if has_real_sshd():
                    self._sessions += processes.children(self.server.pid)
                    processes.kill(pid for pid in self._sessions if "sshd" in " ".join(processes.command_of(pid)))
                self.server.stop()
            while left := processes.carrying("CHISEL_SYSROOT", self.root):
                processes.kill(left)
                time.sleep(0.01)
            if self.watchdog:
                self.watchdog.wait()
            self.server, self.watchdog, self._sessions = None, None, []

    def reboot(self, cloud_init=True):
        with self._lock:
            self.power_off()
            if not self.droplet.delete_accepted_at:
                self.boot(cloud_init=cloud_init)

    def open_gate(self):
        with self._lock:
            self._gate_ends = time.monotonic()

    def pass_time(self, minutes):
        """As if they had gone by with nothing happening. Idleness is the age of these files' dates."""
        for path in (self.root / "run/chisel").iterdir():
            if path.name.startswith(("active", "shell", "command", "upload-", "download-")):
                with contextlib.suppress(FileNotFoundError):
                    earlier = path.stat().st_mtime - 60 * minutes
                    os.utime(path, (earlier, earlier))

    def idle_minutes(self):
        return (time.monotonic() - (self.root / "run/chisel/active").stat().st_mtime) / 60

    def survives(self, minutes):
        """Whether the watchdog, once it has looked, lets the droplet be after so much more idleness."""
        self.pass_time(minutes)
        beats, heartbeat = set(), self.root / "run/chisel/heartbeat"
        wait_until(lambda: beats.add(heartbeat.stat().st_mtime) or len(beats) > 3 or self.droplet.delete_accepted_at)
        return not (self.droplet.delete_accepted_at or any(self.state.glob("closed-*")))

    def break_watchdog(self):
        with self._lock:
            self.watchdog_is_broken = True
            with contextlib.suppress(AttributeError):
                self.watchdog.kill()

    def runs_a_program(self):
        """Seen from outside the agent: only a job's steps have this variable."""
        jobs = processes.carrying("CUDA_CACHE_PATH", self.root / "root/.cache/chisel/caches/cuda")
        return bool(jobs)
