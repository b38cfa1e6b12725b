"""Which of a machine's GPUs a job gets, and when. It holds their locks until its supervisor ends."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

from chisel_agent import disk, probe
from chisel_agent.protocol import Message


class Visible(NamedTuple):
    word: str  # what the variable calls it
    gpu: Message


def variable_of(gpus: list[Message], env: dict[str, str]) -> str:
    """The one that limits which GPUs a program sees."""
    is_amd = bool(gpus) and gpus[0]["vendor"] == "amd"
    names = (["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"] if is_amd else []) + ["CUDA_VISIBLE_DEVICES"]
    return next((name for name in names if name in env), names[0])


def visible(gpus: list[Message], env: dict[str, str]) -> list[Visible]:
    choice = env.get(variable_of(gpus, env))
    words = map(str, range(len(gpus))) if choice is None else filter(None, map(str.strip, choice.split(",")))
    return [Visible(word, gpu) for word in words for index, gpu in enumerate(gpus) if _names(word, index, gpu["uuid"])]


def _names(word: str, index: int, uuid: str) -> bool:
    return word == str(index) if word.isdigit() else uuid.startswith(word)


def alike(seen: list[Visible]) -> list[Visible]:
    """Those of the kind that the job was compiled for."""
    return [one for one in seen if one.gpu["name"] == seen[0].gpu["name"]]


def unused_first(among: list[Visible], facts: Message) -> list[Visible]:
    """Sorts the GPUs so that those on which another user's program runs come last."""
    busy = probe.gpus_in_use(facts["tools"])
    return sorted(among, key=lambda one: one.gpu["uuid"] in busy)


def lock_name(gpu: Message) -> str:
    return disk.key_of(gpu["uuid"])


class QueueEntry:
    """A waiting job's place in the queue: a file that names the GPUs that it could use.

    The names of the files sort by the time of submission. Each is locked by its job, so that of a killed job is seen
    to be stale. A job takes no GPU that an earlier one waits for, and so one that needs several is never starved.
    """

    def __init__(self, locks: str, submitted_ns: int, among: list[Visible]) -> None:
        self._locks, self._folder = locks, os.path.join(locks, "queue")
        self._name = f"{submitted_ns:020}-{os.urandom(4).hex()}"
        # It gets its name only once it is locked and whole. Until then it sorts after every entry.
        draft = os.path.join(self._folder, "draft-" + self._name)
        lock = disk.try_lock(draft)
        assert lock is not None
        self._lock = lock
        os.write(lock, json.dumps([lock_name(one.gpu) for one in among]).encode())
        os.rename(draft, os.path.join(self._folder, self._name))

    def try_to_take(self, count: int, among: list[Visible]) -> list[Visible] | None:
        awaited = self._awaited_by_earlier_jobs()
        return _try_to_take(count, [one for one in among if lock_name(one.gpu) not in awaited], self._locks)

    def close(self) -> None:
        disk.remove(os.path.join(self._folder, self._name))
        os.close(self._lock)

    def _awaited_by_earlier_jobs(self) -> set[str]:
        awaited: set[str] = set()
        for path in [os.path.join(self._folder, name) for name in os.listdir(self._folder) if name < self._name]:
            if (lock := disk.try_lock(path)) is None:
                awaited.update(disk.read_json(path) or [])
            else:
                disk.remove(path)
                os.close(lock)
        return awaited


def _try_to_take(count: int, among: list[Visible], folder: str) -> list[Visible] | None:
    """All or none, so that two jobs never each hold what the other waits for."""
    taken: dict[int, Visible] = {}
    for one in among:
        if len(taken) < count and (lock := disk.try_lock(os.path.join(folder, lock_name(one.gpu)))) is not None:
            taken[lock] = one
    if len(taken) == count:
        return list(taken.values())
    for lock in taken:
        os.close(lock)
    return None


def narrowed(env: dict[str, str], gpus: list[Message], taken: list[Visible]) -> dict[str, str]:
    name = variable_of(gpus, env)
    # Our numbers are nvidia-smi's, and CUDA by itself counts the fastest first.
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if name == "CUDA_VISIBLE_DEVICES" and name not in env else {}
    return {**env, **order, name: ",".join(one.word for one in taken)}
