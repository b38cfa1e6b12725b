"""The tools for machines and money: doctor, gpus, status and down."""

from typing import Annotated

from pydantic import BaseModel, Field

from chisel.mcp import inputs
from chisel.mcp.command import Command, checked
from chisel.mcp.dispatch import Call, balance, examine, on_laptop
from chisel.mcp.inputs import Text
from chisel.mcp.results import Balance, Warnings
from chisel.model.run import Gpu
from chisel.model.status import Check


class Examination(BaseModel):
    status: str
    host: str | None = None
    gpu: Gpu
    checks: list[Check]


class Offer(BaseModel):
    gpu_type: str
    vendor: str | None = None
    gpu_count: int | None = None
    vram_gb: float | None = None
    price_per_hour_usd: float
    available: bool


class Offers(BaseModel):
    gpus: list[Offer]
    budget: Balance


class Droplet(BaseModel):
    name: str
    gpu_type: str
    mine: bool = Field(True, description="False if it was made from another laptop.")
    price_per_hour_usd: float | None = None
    cost_usd: float | None = None
    state: str | None = None
    idle_s: int | None = None
    ends_at: str | None = None


class Credit(BaseModel):
    balance_usd: float


class Status(BaseModel):
    droplets: list[Droplet]
    budget: Balance
    login: Credit | None = None
    warnings: Warnings = []


class Ended(BaseModel):
    destroyed: list[Droplet]
    remaining: list[Droplet]
    budget: Balance
    warnings: Warnings = []


async def doctor(
    call: Call,
    host: inputs.Host = None,
    gpu_type: Annotated[Text | None, Field(description="Check the cloud account in place of a host.")] = None,
) -> Examination:
    """Check a machine's GPU, tools and Pythons with a real trace, and name the fix for each fault. Rents nothing."""
    document = await examine(call, host, gpu_type)
    return Examination.model_validate(document if "checks" in document else checked(document))


async def gpus(call: Call) -> Offers:
    """The GPU types that can be rented, with their prices, and what is left of the cost cap."""
    return Offers.model_validate({**await on_laptop(call, Command("gpus")), "budget": balance(call)})


async def status(call: Call) -> Status:
    """The rented droplets, what each has cost and when it ends, and what is left of the cost cap."""
    return Status.model_validate({**await on_laptop(call, Command("status")), "budget": balance(call)})


async def down(
    call: Call,
    names: Annotated[tuple[Text, ...], Field(description="By default all of this laptop's, the user's own too.")] = (),
) -> Ended:
    """Destroy rented droplets, stopping any run on them. Call it when done: idle time is billed."""
    document = await on_laptop(call, Command("down", operands=names, stoppable=False))
    return Ended.model_validate({**document, "budget": balance(call)})
