"""Starts a job's supervisor as a daemon, so that the job outlives the connection."""

from __future__ import annotations

import os
import threading

from chisel_agent import caches, disk, processes
from chisel_agent.droplet import Droplet
from chisel_agent.jobs import Job
from chisel_agent.protocol import JobSpec, Message
from chisel_agent.supervisor import Supervisor


def launch(
    job: Job, spec: JobSpec, tree: str, facts: Message, notices: list[str], droplet: Droplet | None, busy: int | None
) -> None:
    # A fork hands over the job's variables in memory: they never reach this machine's disk.
    child = os.fork()
    if child:
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(null, descriptor)
        supervisor = os.fork()
        if supervisor:
            disk.write_json(job.path("supervisor.json"), processes.identify(supervisor))
        else:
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
    finally:
        os._exit(0)
