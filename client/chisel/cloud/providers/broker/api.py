"""The broker's API. It shows leases as droplets, so the code that looks after droplets serves both."""

import contextlib
import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass

import httpx

from chisel.cloud import tags
from chisel.cloud.gpu_types import Size
from chisel.cloud.http import TokenRefused, Transport, Unanswered
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.providers.base import Droplet, Provider
from chisel.cloud.providers.broker.login import Revoked
from chisel.cloud.token import Token
from chisel.errors import TargetError, UsageError
from chisel.model.codec import MICROS, Json

_CHECK_URL = "Check the address given to `chisel login`, or in CHISEL_API_URL, and upgrade chisel."


@dataclass(frozen=True)
class Me:
    id: str
    email: str
    balance: int  # in millionths of a dollar
    reserved: int
    idle_s: float
    lifetime_s: float
    boot_s: float
    warnings: tuple[str, ...]

    def to_json(self) -> Json:
        return {"email": self.email, "balance_usd": self.balance / MICROS, "reserved_usd": self.reserved / MICROS}


@dataclass(frozen=True)
class Lease(Droplet):
    host_key: str | None = None
    detail: str | None = None


class Declined(UsageError):
    """The broker understood, and did nothing."""

    def __init__(self, code: str, message: str, hint: str) -> None:
        super().__init__(message, hint)
        self.code = code


class Broker(Provider):
    kind = tags.BROKER
    _if_unreadable = _CHECK_URL

    def __init__(self, url: str, token: Token, pause_s: float) -> None:
        self._http = _Transport(url, token, pause_s)

    def me(self) -> Me:
        with self._reading():
            data = self._call("GET", "me")
            return Me(
                id=str(data["id"]),
                email=str(data["email"]),
                balance=int(data["balance_micro_usd"]),
                reserved=int(data["reserved_micro_usd"]),
                idle_s=float(data["idle_s"]),
                lifetime_s=float(data["lifetime_s"]),
                boot_s=float(data["boot_s"]),
                warnings=tuple(map(str, data["warnings"])),
            )

    def check_may_read(self) -> None:
        self.me()

    def offers(self) -> Sequence[Size]:
        with self._reading():
            return [
                Size(
                    slug=gpu["size"],
                    vendor=gpu["vendor"],
                    gpu_count=gpu["gpu_count"],
                    vram_gb=gpu["vram_gb"],
                    price_per_hour_usd=gpu["price_per_hour_micro_usd"] / MICROS,
                    available=gpu["available"],
                    regions=tuple(gpu["regions"]),
                )
                for gpu in self._call("GET", "gpus")["gpus"]
            ]

    def lease(self, order: Json) -> Lease:
        """Safe to repeat: the order's `launch` names the lease."""
        with self._reading():
            return _lease(self._call("POST", "leases", order))

    def get(self, droplet_id: int) -> Lease | None:
        try:
            with self._reading():
                return _lease(self._call("GET", f"leases/{droplet_id}"))
        except Declined as error:
            if error.code != "no_such_lease":
                raise
        return None

    def list(self) -> Sequence[Droplet]:
        with self._reading():
            return [_lease(lease) for lease in self._call("GET", "leases")["leases"]]

    def delete(self, droplet_id: int) -> bool:
        with contextlib.suppress(Declined):
            return bool(self._call("DELETE", f"leases/{droplet_id}"))
        return False

    def set_deadline(self, record: InstanceRecord, deadline: int, lifetime_s: float | None) -> int:
        """Returns the deadline, which the operator's limit may hold short."""
        with self._reading():
            return int(self._call("PATCH", f"leases/{record.id}", {"lifetime_s": lifetime_s})["deadline"])

    def _call(self, method: str, path: str, body: Json | None = None) -> Json:
        return self._http.call(method, path, "", body)


def _lease(data: Json) -> Lease:
    """Parses a lease. Its address and host key go to ssh, so their form is checked."""
    address, host_key, state = data["address"], data["host_key"], data["state"]
    if host_key is not None and not re.fullmatch(r"[a-z0-9-]+ [A-Za-z0-9+/=]+", host_key):
        raise ValueError("the host key is not one")
    return Lease(
        id=int(data["id"]),
        name=str(data["name"]),
        status="archive" if state == "ended" else "active" if address else "new",
        size=str(data["size"]),
        region=data["region"],
        price_per_hour_usd=data["price_per_hour_micro_usd"] / MICROS,
        created_at=float(data["created_at"]),
        address=address and str(ipaddress.IPv4Address(address)),
        labels=tags.Labels(tags.BROKER, data["laptop"], bytes.fromhex(data["launch"]).hex(), int(data["deadline"])),
        ending=data["reason"],
        cost_usd=data["cost_micro_usd"] / MICROS,
        host_key=host_key,
        detail=data["detail"],
    )


class _Transport(Transport):
    _version = "v1"

    def _rate_limited(self, answer: httpx.Response, wait_s: float) -> TargetError:
        _, message, hint = self._problem(answer) or ("", f"{self.url} is taking no more requests.", "Try again later.")
        return TargetError(message, hint)

    def _failed(self, answer: httpx.Response) -> Unanswered:
        silent = ("", f"The broker at {self.url} is down ({answer.status_code}).", "Try again, or tell its operator.")
        return Unanswered(*(self._problem(answer) or silent)[1:])

    def _read(self, answer: httpx.Response, scope: str) -> Json:
        if answer.is_redirect:
            message = f"{self.url} redirects to {answer.headers.get('location')}, and tokens do not follow redirects."
            raise UsageError(self._scrubbed(message), "If you trust that address, give it to `chisel login --url`.")
        if problem := self._problem(answer):
            code, message, hint = problem
            if code == "revoked":
                raise Revoked(message, hint)
            if answer.status_code == 401:
                raise TokenRefused(f"{self.url} refused the token from {self._token.source}.", hint)
            raise Declined(code, message, hint)
        with contextlib.suppress(ValueError):
            if answer.is_success and isinstance(data := answer.json(), dict):
                return data
        kind = TokenRefused if answer.status_code in (401, 403) else Unanswered
        raise kind(f"{self.url} does not answer as a chisel broker does ({answer.status_code}).", _CHECK_URL)

    def _problem(self, answer: httpx.Response) -> tuple[str, str, str] | None:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            if answer.is_error:
                error = answer.json()["error"]
                code, message, hint = (self._scrubbed(str(error[key]))[:500] for key in ("code", "message", "hint"))
                return code, message, hint
        return None
