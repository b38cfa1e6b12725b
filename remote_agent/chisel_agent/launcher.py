"""What a job's supervisor does from its start to its end."""

from __future__ import annotations

import os
import threading

from chisel_agent import caches
from chisel_agent.droplet import Droplet
from chisel_agent.jobs import Job
from chisel_agent.protocol import JobSpec, Message
from chisel_agent.supervisor import Supervisor


def launch(
    job: Job, spec: JobSpec, tree: str, facts: Message, notices: list[str], droplet: Droplet | None, busy: int | None
) -> None:
    def work() -> None:
        threading.Thread(target=job.keep_beating, daemon=True).start()
        if droplet:
            threading.Thread(target=droplet.stop_in_time, args=(job, spec["stop_at"]), daemon=True).start()
        if spec["launcher"] or spec["parts"]:
            from chisel_agent.relay import Relay

            result = Relay(job, spec, tree).run()
        else:
            result = Supervisor(job, spec, tree, facts).run()
        if droplet:
            result.update(ended_at=droplet.job_ended(job.id), stopped_by=job.stop_reason)
            if busy is not None:
                os.close(busy)  # before the result shows, so that its collector finds the droplet drained
        job.finish({**result, "warnings": notices + result.get("warnings", [])})
        caches.prune_if_due(job.root)

    job.supervise(work, with_locks=True)
