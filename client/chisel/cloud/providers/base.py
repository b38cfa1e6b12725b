"""The interface of a cloud's API. Its Account, in cloud/account.py, says how it is set up and how it creates."""

from __future__ import annotations

import abc
import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from chisel.cloud import tags
from chisel.cloud.gpu_types import Size
from chisel.cloud.http import Transport, Unanswered
from chisel.cloud.ledger import InstanceRecord

_NOBODYS_ID = 1


@dataclass(frozen=True)
class Droplet:
    id: int
    name: str
    status: str  # new, active, off or archive
    size: str
    region: str | None
    price_per_hour_usd: float | None
    created_at: float
    address: str | None
    labels: tags.Labels | None  # None unless chisel made it
    # Only a broker tells these.
    ending: str | None = None  # why
    cost_usd: float | None = None


@dataclass(frozen=True)
class Team:
    id: str
    name: str
    status: str
    status_message: str


class Provider(abc.ABC):
    kind = tags.DIRECT  # in the labels of the machines that a laptop gets here
    _http: Transport
    _if_unreadable = "Check the API's address, and upgrade chisel."

    @property
    def skew_s(self) -> float:
        return self._http.skew_s

    @property
    def answers(self) -> Sequence[str]:
        """The API's last answers, a line each."""
        return self._http.answers

    def now(self) -> float:
        """Returns the time by the API's clock, as of its last answer. A laptop's own may be hours off."""
        return time.time() + self.skew_s

    @abc.abstractmethod
    def offers(self) -> Sequence[Size]: ...

    @abc.abstractmethod
    def get(self, droplet_id: int) -> Droplet | None: ...

    @abc.abstractmethod
    def list(self) -> Sequence[Droplet]:
        """Returns every machine that chisel made. It must raise rather than return part of them."""

    @abc.abstractmethod
    def delete(self, droplet_id: int) -> bool:
        """Returns whether the request was accepted, which does not yet mean that it is done."""

    @abc.abstractmethod
    def set_deadline(self, record: InstanceRecord, deadline: int, lifetime_s: float | None) -> int:
        """Asks for a later deadline, and returns the one granted. `lifetime_s` is None if the user named none."""

    def team(self) -> Team | None:
        """Returns whose machines this token sees, or None if that is not known."""
        return None

    def open_regions(self) -> dict[str, Sequence[str]]:
        """Returns the sizes that each region claims to have, unless each size lists its own regions."""
        return {}

    def action_status(self, action_id: int) -> str | None:
        """Returns "errored" if a create request that was accepted has failed, and None if nothing is known."""
        return None

    def check_may_read(self) -> None:
        self.list()

    def check_may_delete(self) -> None:
        """Raises if the token may not delete. It deletes the lowest valid id, after seeing that it is not there."""
        if self.get(_NOBODYS_ID) is None:
            self.delete(_NOBODYS_ID)

    def forget(self, record: InstanceRecord) -> None:
        """Removes what a deleted machine has left behind that costs nothing, such as its tags."""

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            message = f"{self._http.url} gave an answer that chisel cannot read ({type(error).__name__}: {error})."
            raise Unanswered(message, self._if_unreadable) from error
