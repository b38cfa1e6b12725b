"""What a command asks of the cloud, and the arithmetic of --max-cost."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from chisel.cloud.gpu_types import MINIMUM_BILLED_S, Size, bill_usd
from chisel.errors import UsageError
from chisel.model import units
from chisel.model.message import Message
from chisel.model.run import SetUpStage


@dataclass(frozen=True)
class InstanceRequest:
    gpu_type: str
    name: str | None = None  # this very droplet, or nothing
    job_id: str | None = None
    max_cost_usd: float | None = None
    down: bool = False
    lifetime_s: float | None = None  # None: as configured
    idle_s: float | None = None
    check: Callable[[Size], None] = lambda size: None  # raises if the run could not use that size
    stages: list[SetUpStage] = field(default_factory=list)  # filled in while a droplet is made ready for it


@dataclass(frozen=True)
class Cap:
    """The times at which --max-cost stops the job and destroys the droplet. Both come before the money is spent."""

    stop_job_at: float
    destroy_at: float

    @classmethod
    def of(cls, wanted: InstanceRequest, price_per_hour_usd: float, began_at: float) -> Self | None:
        if wanted.max_cost_usd is None or price_per_hour_usd <= 0:
            return None
        budget_s = min(wanted.max_cost_usd / price_per_hour_usd * 3600, 1e9)
        destroy_at = began_at + budget_s - min(30.0, budget_s / 10)
        return cls(destroy_at - min(60.0, budget_s / 5), destroy_at)


def check_affordable(wanted: InstanceRequest, size: Size) -> None:
    least_usd = bill_usd(size.price_per_hour_usd, MINIMUM_BILLED_S)
    if wanted.max_cost_usd is not None and wanted.max_cost_usd < least_usd:
        message = f"--max-cost {wanted.max_cost_usd:g} is under the least that a new {size.slug} costs, ${least_usd:g}."
        raise UsageError(
            Message(message, "max_cost"),
            f"Raise it. Five minutes, boot included, cost {units.money(size.price_per_hour_usd / 12)}.",
        )
