"""A Slurm cluster of our own on loopback: one or more nodes, each with two GPUs that are only device files."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from support import wait_until, write
from support.sockets import is_listening, reserve_port

_PATH = f"{os.environ['PATH']}:/usr/sbin"
PROGRAMS = {
    name: shutil.which(name, path=_PATH)
    for name in ("munged", "slurmctld", "slurmd", "srun", "squeue", "scancel", "sinfo")
}
_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmdParameters=config_overrides
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_min_interval=0,batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
GresTypes=gpu
{nodes}
PartitionName=gpu Nodes=ALL Default=YES
"""


def why_not():
    if sys.platform != "linux" or os.geteuid() or not all(PROGRAMS.values()):
        assert not os.environ.get("NEEDS_SLURM"), "Slurm is not installed"
        return "needs Slurm's daemons and munge, and root to run them"
    hosts = (line.partition("#")[0].split() for line in Path("/etc/hosts").read_text().splitlines())
    address = next((names[0] for names in hosts if socket.gethostname() in names[1:]), "")
    return None if address == "127.0.0.1" else "Slurm listens on the host name's address, which is not 127.0.0.1 here"


class Slurm:
    def __init__(self, count=1):
        self.folder = Path(tempfile.mkdtemp(prefix="chisel-slurm-"))
        self.folder.chmod(0o755)  # or munged refuses its socket
        host, names = socket.gethostname().partition(".")[0], [f"node{number}" for number in range(count)]
        node = "NodeName={} NodeHostname={} NodeAddr=127.0.0.1 Port={} CPUs=8 Gres=gpu:2"
        nodes = "\n".join(node.format(name, host, reserve_port()) for name in names)
        conf = _CONF.format(host=host, port=reserve_port(), nodes=nodes, folder=self.folder)
        write(
            self.folder,
            {
                "slurm.conf": conf,
                "gres.conf": "Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n",
                "key": os.urandom(64),
            },
        )
        (self.folder / "key").chmod(0o600)
        self.env = {"SLURM_CONF": str(self.folder / "slurm.conf")}  # without it, each command asks DNS for a controller
        self._daemons = []
        files = {"socket": "munge.socket", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        self._start(
            "munged", "--foreground", "--force", *(f"--{flag}={self.folder / name}" for flag, name in files.items())
        )
        wait_until(lambda: is_listening(self.folder / "munge.socket"))
        self._start("slurmctld", "-D")
        for name in names:
            self._start("slurmd", "-D", "-N", name)
        wait_until(lambda: self.run("sinfo", "--noheader", "--format=%t") == "idle")

    def _start(self, name, *words):
        with (self.folder / f"{name}.log").open("ab") as log:
            self._daemons.append(
                subprocess.Popen([PROGRAMS[name], *words], env=os.environ | self.env, stdout=log, stderr=log)
            )

    def run(self, name, *words):
        assert all(daemon.poll() is None for daemon in self._daemons), [
            log.read_text() for log in self.folder.glob("*.log")
        ]
        return subprocess.run(
            [PROGRAMS[name], *words], env=os.environ | self.env, capture_output=True, text=True
        ).stdout.strip()

    def jobs(self):
        return self.run("squeue", "--noheader", "--format=%i %t").splitlines()

    def stop(self):
        for daemon in reversed(self._daemons):
            daemon.kill()
            daemon.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
