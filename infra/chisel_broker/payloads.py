"""The bodies of requests and answers. Times are epoch seconds by the broker's clock."""

from typing import Annotated, Literal

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from pydantic import AfterValidator, BaseModel, Field

_YEAR_S = 365 * 24 * 3600
_Duration = Annotated[float, Field(gt=0, le=_YEAR_S, strict=True)]
_Name = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$", examples=["0123456789ab"])]
_EXAMPLE_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g"


def _public_key(line: str) -> str:
    """Written anew, so that no comment, option or second line reaches authorized_keys."""
    try:
        key = serialization.load_ssh_public_key(line.strip().encode())
        return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        raise ValueError("it is not an OpenSSH public key") from None


class Cap(BaseModel):
    """For --max-cost: the droplet ends this long after the order, unless another run has taken it over."""

    job: str = Field(pattern=r"^[0-9a-f-]{1,40}$")
    in_s: float = Field(ge=0, le=1e9, strict=True)


class Order(BaseModel):
    launch: _Name = Field(description="Random, and chosen by the client. Sending it again gives the same lease.")
    laptop: _Name = Field(description="Tells a user's laptops apart.")
    gpu_type: str = Field(pattern=r"^[ -~]{1,100}$", examples=["h100"])
    public_key: Annotated[str, Field(max_length=4096, examples=[_EXAMPLE_KEY]), AfterValidator(_public_key)]
    idle_s: _Duration | None = None
    lifetime_s: _Duration | None = None
    cap: Cap | None = None


class Extension(BaseModel):
    lifetime_s: _Duration | None = Field(default=None, description="From now; by default, the usual lifetime.")


class Report(BaseModel):
    state: Literal["waiting", "usable", "failed"]
    detail: Annotated[str, Field(max_length=200), AfterValidator(lambda said: " ".join(said.split()))] = Field(
        default="", pattern=r"^[\t-\r -~]*$"
    )


class Farewell(BaseModel):
    reason: Literal["idle", "down", "cost", "deadline"]


class Me(BaseModel):
    id: str
    email: str
    balance_micro_usd: int
    reserved_micro_usd: int
    max_droplets: int
    idle_s: float
    lifetime_s: float
    boot_s: float
    warnings: list[str]


class Gpu(BaseModel):
    size: str
    vendor: str | None
    gpu_count: int
    vram_gb: int | None
    price_per_hour_micro_usd: int
    available: bool
    regions: list[str]


class Gpus(BaseModel):
    gpus: list[Gpu]


class LeaseView(BaseModel):
    id: int
    launch: str
    laptop: str
    name: str
    state: Literal["booting", "ready", "ending", "ended"]
    reason: str | None = Field(description="Why it ends.")
    detail: str | None = Field(description="What a boot waits for, or why it failed.")
    size: str
    region: str | None
    address: str | None = Field(description="Only once it is ready.")
    host_key: str | None = Field(description="Only once it is ready. Trust no other.")
    price_per_hour_micro_usd: int
    cost_micro_usd: int
    idle_s: float
    created_at: float
    deadline: int


class Leases(BaseModel):
    leases: list[LeaseView]


class Credit(BaseModel):
    ends_at: float
    jobs_stop_at: float
    warning: str | None


class Renewal(BaseModel):
    state: Literal["booting", "ready", "ending", "ended"]
    authorized_key: str | None = Field(description="Its user's, once the lease is being paid for.")
    now: float
    deadline: int
    renew_in_s: float
    credit: Credit


class Health(BaseModel):
    status: Literal["ok"]
    cloud: Literal["ok", "failing", "unknown"] = Field(description="As of this replica's last survey.")


class Problem(BaseModel):
    code: str
    message: str
    hint: str


class Failure(BaseModel):
    error: Problem
