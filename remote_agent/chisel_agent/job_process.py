"""What a job's supervisor does from its start to its end."""

from __future__ import annotations

import contextlib
import os
import threading
from functools import partial
from typing import Callable

from chisel_agent import wait_limits
from chisel_agent.files import caches
from chisel_agent.files.workspace import Slot
from chisel_agent.jobs import Job, has_run_setup
from chisel_agent.protocol import JobSpec, Message
from chisel_agent.supervisor import Supervisor
from chisel_agent.watchdog_client import Droplet

_TASK_S, _TASK_GRACE_S = 120.0, 5.0


def launch(job: Job, spec: JobSpec, slot: Slot, facts: Message, droplet: Droplet | None, busy: int | None) -> None:
    def work() -> None:
        threading.Thread(target=job.keep_beating, daemon=True).start()
        if droplet:
            threading.Thread(target=droplet.stop_in_time, args=(job, spec["stop_at"]), daemon=True).start()
        job.note_workspace(slot.tree)
        last_tasks = _prepare(job, spec, slot, is_rented=droplet is not None)
        if spec["launcher"] or spec["parts"]:
            from chisel_agent.launchers.relay import Relay

            result = Relay(job, spec, slot.tree).run()
        else:
            result = Supervisor(job, spec, slot.tree, facts).run()
        for task in last_tasks:
            result = _after(task, result, job)
        if droplet:
            result.update(ended_at=droplet.job_ended(job.id), stopped_by=job.stop_reason)
            if busy is not None:
                os.close(busy)  # before the result shows, so that its collector finds the droplet drained
        job.finish({**result, "workspace": slot.tree, "warnings": slot.notices + result.get("warnings", [])})
        caches.prune_if_due(job.root)

    job.supervise(work, with_locks=True)


def _after(task: Callable[[Message], None], result: Message, job: Job) -> Message:
    """The result as the task leaves it. A task that fails or hangs must not cost the job its result."""
    changed = dict(result)  # a copy, since a task that is left behind may still change it
    try:
        wait_limits.call_within(wait_limits.Limit(job.cancelled, _TASK_S, _TASK_GRACE_S), lambda: task(changed))
    except Exception:
        return result
    return changed


def _reclaim(slot: Slot, result: Message) -> None:
    if has_run_setup(result):
        slot.pin()  # a server or an editable install may go on using the files of this copy
    slot.reclaim()


def _prepare(job: Job, spec: JobSpec, slot: Slot, *, is_rented: bool) -> list[Callable[[Message], None]]:
    """Check the job's environment, and list what must be done with its result once the steps are over.

    Most jobs need none of these modules. They load now, because the agent's files may be gone after a long job.
    """
    tasks: list[Callable[[Message], None]] = []
    for marker in [step["once"] for step in spec["steps"] if step["kind"] == "environment"]:
        from chisel_agent import environment_check

        with contextlib.suppress(OSError):  # the step will meet the same fault, and report it
            environment_check.discard_if_damaged(job, marker)
        tasks.append(partial(environment_check.record, job, marker))
    if slot.displaced.has_unreported():
        from chisel_agent.files import left_on_target

        tasks.append(partial(left_on_target.report_displaced, job, slot.displaced))
    if is_rented or slot.is_spare:
        from chisel_agent.files import left_on_target

        tasks.append(partial(left_on_target.report_not_pulled, job, slot.tree, spec["cwd"] or ".", slot.manifest))
    if slot.is_spare:
        tasks.append(partial(_reclaim, slot))
    if spec["env"]:
        from chisel_agent import masking

        tasks.append(partial(masking.report, job, spec["env"]))
    return tasks
