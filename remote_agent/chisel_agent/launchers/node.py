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
from chisel_agent.protocol import Message
from chisel_agent.supervisor import Supervisor

# Starts each line of ours. Launchers add their own, and Slurm passes on only whole lines promptly.
MARK = b"chisel-node "


def tell(kind: str, **fields: object) -> None:
    sys.stdout.buffer.write(b"\n" + MARK + json.dumps({"type": kind, **fields}).encode() + b"\n")
    sys.stdout.buffer.flush()


class _RelayedJob(Job):
    def log(self, stream: str, data: bytes) -> None:
        try:
            tell("output", stream=stream, data=base64.b64encode(data).decode())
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
    spec = order["spec"]
    job = _RelayedJob(order["root"], spec["id"], order["part"])
    signal.signal(signal.SIGTERM, lambda *_: setattr(job, "stop_reason", "launcher"))
    threading.Thread(target=job.stop_at_end_of_input, daemon=True).start()
    tell("started", node=os.uname().nodename, job=os.environ.get("SLURM_JOB_ID"))
    facts = probe.facts(job.root, spec["search"], refresh=False)
    result = Supervisor(job, spec, order["tree"], facts).run()
    tell("finished", result=result, files=disk.files_under(job.artifacts))
    os._exit(0)


if __name__ == "__main__":
    main()
