"""Decides where a call runs before it starts, so that none reaches a rented GPU except through the budget."""

from pathlib import Path
from typing import Any

from mcp.server.mcpserver import Context

from chisel import project
from chisel.cloud import ledger
from chisel.errors import UsageError
from chisel.mcp.budget import Budget
from chisel.mcp.command import Command, Notifier, checked, run
from chisel.model.codec import Json
from chisel.model.request import Request
from chisel.model.target import Target
from chisel.pipeline import choose_target
from chisel.remote import targets

Call = Context[Budget, Any]


def budget_of(call: Call) -> Budget:
    return call.request_context.lifespan_context


async def on_laptop(call: Call, command: Command) -> Json:
    """Adds the warnings that a command only prints, since an agent may never see progress messages."""
    notifier = Notifier(call)
    document = checked(await run(command, notifier))
    return {"warnings": notifier.warnings, **document}


async def on_target(call: Call, command: Command, host: str | None, gpu_type: str | None, *, cpu: bool = False) -> Json:
    target, notifier, budget = _choose(host, gpu_type, cpu=cpu), Notifier(call), budget_of(call)
    if isinstance(target, Target):
        return checked(await run(command.with_options({"host": target.name}), notifier))
    async with budget.renting(target, notifier) as options:
        document = checked(await run(command.with_options(options), notifier))
    return {**document, "budget": balance(call)}


async def examine(call: Call, host: str | None, gpu_type: str | None) -> Json:
    """`doctor` rents nothing, but its trials have no --max-cost, and such a run lifts a droplet's cap."""
    target, notifier = _choose(host, gpu_type), Notifier(call)
    if isinstance(target, Target):
        return await run(Command("doctor", {"host": target.name}), notifier)
    async with budget_of(call).turn(notifier):
        if records := ledger.records():
            hint = "`status` shows its state, and the user can run `chisel doctor`."
            raise UsageError(f"`doctor` would use {records[0].name} outside the cost cap.", hint)
        return await run(Command("doctor", {"host": target.name, "gpu-type": target.gpu_type}), notifier)


def balance(call: Call) -> Json:
    budget = budget_of(call)
    return {"cap_usd": budget.cap_usd, "left_usd": budget.left_usd()}


def _choose(host: str | None, gpu_type: str | None, *, cpu: bool = False) -> Target | choose_target.Cloud:
    request = project.find(Path.cwd()).complete(Request(cwd=".", host=host, gpu_type=gpu_type))
    if cpu and not (request.host or request.gpu_type):
        return choose_target.choose(targets.default_host() or targets.LOCAL)
    return choose_target.choose(request.host, request.gpu_type)
