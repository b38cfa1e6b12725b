"""What several tools return. A field picks its key out of the command's JSON, and is left out at its default."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from chisel.mcp.truncate import clipped, log_tails
from chisel.model.codec import Json
from chisel.model.kernel_names import short_name
from chisel.model.profile import Finding
from chisel.model.run import Run
from chisel.model.status import Failure
from chisel.pipeline import target_files


def first(count: int) -> BeforeValidator:
    return BeforeValidator(lambda items: items[:count])


def within(characters: int) -> AfterValidator:
    return AfterValidator(lambda value: clipped(value, characters))


def _gpu_name(gpu: Any) -> Any:
    return gpu["name"] if isinstance(gpu, dict) else gpu


Name = Annotated[str, AfterValidator(short_name), within(160)]
Figure = Annotated[float, AfterValidator(lambda value: float(f"{value:.4g}"))]
GpuName = Annotated[str | None, BeforeValidator(_gpu_name)]
Findings = Annotated[list[Finding], first(3)]
Warnings = Annotated[list[Annotated[str, within(600)]], first(8)]


class Balance(BaseModel):
    cap_usd: float | None = Field(description="Null if the user set none, and then nothing can be rented.")
    left_usd: float


class Bill(BaseModel):
    name: str
    price_per_hour_usd: float
    run_cost_usd: float | None = None
    ends_at: str | None = Field(None, description="It bills until then, unless `down` is called.")
    destroyed: bool = False


class RunResult(BaseModel):
    status: str
    error: Failure | None = None
    run_id: str
    directory: str = Field(description="Holds run.json, the logs and the report, with all that is left out here.")
    host: str | None = None
    gpu: GpuName = None
    warnings: Warnings = []
    logs: dict[str, str] = Field({}, description="The end of each log.")
    droplet: Bill | None = None
    budget: Balance | None = None


class Place(BaseModel):
    floor_ns: int | None = None
    bound: str | None = None
    share_of_peak_pct: Figure | None = None


class Kernel(BaseModel):
    name: Name
    launches: int
    total_ns: int | None = None
    median_ns: int | None = None
    grid: list[int] | None = None
    block: list[int] | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    compute_pct: Figure | None = None
    memory_pct: Figure | None = None
    occupancy_pct: Figure | None = None
    roofline: Place | None = None
    findings: Findings = []


def with_logs(document: Json) -> Json:
    directory = Path(document["directory"])
    if document.get("droplet") and (left := target_files.droplet_line(Run.from_json(document, directory))):
        document = {**document, "warnings": [left, *document["warnings"]]}
    return {**document, "logs": log_tails(directory, failed=document["status"] != "ok")}
