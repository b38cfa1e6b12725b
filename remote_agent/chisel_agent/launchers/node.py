"""Runs a job's steps behind a launcher, and reports to the relay on standard output.

Its request is the first line of standard input, and the end of that input cancels the job. The shared folder is avoided
where possible, since a network file system may show a change a minute late.
"""

from __future__ import annotations

import base64
import json
import os
import signal
import sys
import threading

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

from chisel_agent import disk, probe
from chisel_agent.jobs import Job
from chisel_agent.launchers import rendezvous
from chisel_agent.protocol import JobSpec, Message
from chisel_agent.supervisor import Supervisor

# Starts each line of ours. Launchers add their own, and Slurm passes on only whole lines promptly.
MARK = b"chisel-node "
# Slurm cuts a line after 1,024 bytes, and another node's output may then land inside it.
_PIECE_BYTES = 900


class _RelayedJob(Job):
    def __init__(self, root: str, job_id: str, part: int, index: int) -> None:
        super().__init__(root, job_id, part)
        self._index, self._writing = index, threading.Lock()

    def tell(self, kind: str, **fields: object) -> None:
        """Each line has the node's index, "+" if more of the message follows and else ".", and a piece of its JSON."""
        text = json.dumps({"type": kind, **fields}).encode()
        with self._writing:
            for start in range(0, len(text), _PIECE_BYTES):
                sign = b"+" if start + _PIECE_BYTES < len(text) else b"."
                line = b"\n%s%d %s %s\n" % (MARK, self._index, sign, text[start : start + _PIECE_BYTES])
                sys.stdout.buffer.write(line)
                sys.stdout.buffer.flush()

    def log(self, stream: str, data: bytes) -> None:
        try:
            self.tell("output", stream=stream, data=base64.b64encode(data).decode())
        except BrokenPipeError:
            self.stop_reason = "relay"

    def cancelled(self) -> bool:
        return self.stop_reason is not None

    def stop_at_end_of_input(self) -> None:
        while os.read(0, 4096):
            pass
        self.stop_reason = self.stop_reason or "relay"


def main() -> None:
    order: Message = json.loads(sys.stdin.buffer.readline())
    spec: JobSpec = order["spec"]
    count = 1 + len(spec["nodes"])
    index = int(os.environ["SLURM_NODEID"]) if spec["nodes"] else 0
    job = _RelayedJob(order["root"], spec["id"], order["part"] + index, index)
    job.tell(
        "started", node=os.environ.get("SLURMD_NODENAME") or os.uname().nodename, job=os.environ.get("SLURM_JOB_ID")
    )
    first = rendezvous.address(spec) if spec["nodes"] and not index else None
    if index:
        # The nodes share the workspace, so the first one alone installs and builds. The relay says when it is done.
        first = json.loads(sys.stdin.buffer.readline() or "null")
        spec["steps"], spec["pull"] = spec["nodes"][index - 1] if first else [], []
    if first:
        rendezvous.join(spec, first, index, count)
    signal.signal(signal.SIGTERM, lambda *_: setattr(job, "stop_reason", "launcher"))
    threading.Thread(target=job.stop_at_end_of_input, daemon=True).start()
    facts = probe.facts(job.root, spec["search"], refresh=False)
    supervisor = Supervisor(job, spec, order["tree"], facts)
    if first and not index:
        supervisor.before_program = lambda: job.tell("ready", first=first)
    result = supervisor.run()
    job.tell("finished", result=result, files=disk.files_under(job.artifacts), has_failed=supervisor.has_failed)
    os._exit(0)


if __name__ == "__main__":
    main()
