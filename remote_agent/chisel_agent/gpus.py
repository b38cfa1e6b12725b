"""Which of a machine's GPUs a job gets. It holds their locks until its supervisor ends."""

from __future__ import annotations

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
    names = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"] * is_amd + ["CUDA_VISIBLE_DEVICES"]
    return next((name for name in names if name in env), names[0])


def visible(gpus: list[Message], env: dict[str, str]) -> list[Visible]:
    choice = env.get(variable_of(gpus, env))
    words = map(str, range(len(gpus))) if choice is None else filter(None, map(str.strip, choice.split(",")))
    return [Visible(word, gpu) for word in words for index, gpu in enumerate(gpus) if _names(word, index, gpu["uuid"])]


def _names(word: str, index: int, uuid: str) -> bool:
    return word == str(index) if word.isdigit() else uuid.startswith(word)


def candidates(seen: list[Visible], facts: Message) -> list[Visible]:
    """Of the kind that the job was compiled for. Those that another user's program has come last."""
    busy = probe.gpus_in_use(facts["tools"])
    alike = [one for one in seen if one.gpu["name"] == seen[0].gpu["name"]]
    return sorted(alike, key=lambda one: one.gpu["uuid"] in busy)


def lock_name(gpu: Message) -> str:
    return disk.key_of(gpu["uuid"])


def try_to_take(count: int, among: list[Visible], folder: str) -> list[Visible] | None:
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
