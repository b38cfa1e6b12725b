"""Tells the nodes of one job how to find each other, in the variables that torchrun and its peers read."""

from __future__ import annotations

import contextlib
import os
import socket

from chisel_agent.protocol import JobSpec, Message


def address(spec: JobSpec) -> Message:
    """Returns the first node's name, with a free port for each run of the program."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for step in spec["steps"] if step["kind"] == "program"]
        for one in sockets:
            one.bind(("", 0))
        return {"host": os.uname().nodename, "ports": [one.getsockname()[1] for one in sockets]}


def join(spec: JobSpec, first: Message, index: int, count: int) -> None:
    """Adds the variables to the program's steps. Those that the user set with -e win."""
    given = spec["env"]
    for step, port in zip((step for step in spec["steps"] if step["kind"] == "program"), first["ports"]):
        ours = {"MASTER_ADDR": first["host"], "MASTER_PORT": port, "NODE_RANK": index, "NNODES": count}
        values = {name: given.get(name, str(value)) for name, value in ours.items()}
        values.update({"PET_" + name: given.get("PET_" + name, value) for name, value in values.items()})
        step["env"] = {**step.get("env", {}), **values}
