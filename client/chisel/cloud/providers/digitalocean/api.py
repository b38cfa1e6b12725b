"""DigitalOcean's API."""

from __future__ import annotations

import base64
import contextlib
import hashlib
from collections.abc import Sequence
from datetime import datetime

from chisel.cloud import tags
from chisel.cloud.gpu_types import Size
from chisel.cloud.http import Refused, ScopeMissing, Transport
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.providers.base import Droplet, Provider, Team
from chisel.cloud.providers.digitalocean import credentials
from chisel.cloud.token import Token
from chisel.model.codec import Json


class Api(Provider):
    _if_unreadable = "Check DIGITALOCEAN_API_URL, and upgrade chisel."

    def __init__(self, url: str, token: Token, pause_s: float) -> None:
        self._http = Transport(url, credentials.checked(token), pause_s)

    def team(self) -> Team | None:
        """None for a token that may not read the account."""
        with self._reading(), contextlib.suppress(ScopeMissing):
            account = self._http.call("GET", "account", "account:read")["account"]
            team = account.get("team") or {}
            name = team.get("name") or account.get("email") or "unnamed"
            identity = team.get("uuid") or account.get("uuid") or name
            return Team(identity, name, account.get("status", "active"), account.get("status_message") or "")
        return None

    def offers(self) -> Sequence[Size]:
        with self._reading():
            listed = self._http.listing("sizes", "sizes:read")
            return [Size.from_json(size) for size in listed if size.get("gpu_info") or size["slug"].startswith("gpu-")]

    def open_regions(self) -> dict[str, Sequence[str]]:
        with self._reading():
            listed = self._http.listing("regions", "regions:read")
            return {region["slug"]: region.get("sizes") or [] for region in listed if region.get("available", True)}

    def register_key(self, name: str, public_key: str) -> int | str:
        """Returns the key's id for a create request. It is found by fingerprint, since listing keys is rate-limited."""
        with self._reading():
            if known := self._find(f"account/keys/{_fingerprint(public_key)}", "ssh_key:read"):
                return int(known["ssh_key"]["id"])
            try:
                key = {"name": name, "public_key": public_key}
                return int(self._http.call("POST", "account/keys", "ssh_key:create", key)["ssh_key"]["id"])
            except Refused as error:
                if "already in use" not in error.said.lower():
                    raise
        return _fingerprint(public_key)

    def create(self, order: Json) -> tuple[Droplet, int | None]:
        """Returns the droplet and its action.

        There is no idempotency key, so after Unanswered, look for the droplet.
        """
        with self._reading():
            data = self._http.call("POST", "droplets", "droplet:create", order, once=True)
            actions = (data.get("links") or {}).get("actions") or []
            return _droplet(data["droplet"]), actions[0]["id"] if actions else None

    def action_status(self, action_id: int) -> str | None:
        with self._reading(), contextlib.suppress(ScopeMissing):
            found = self._find(f"actions/{action_id}", "actions:read")
            return str(found["action"]["status"]) if found else None
        return None

    def get(self, droplet_id: int) -> Droplet | None:
        with self._reading():
            found = self._find(f"droplets/{droplet_id}", "droplet:read")
            return _droplet(found["droplet"]) if found else None

    def list(self) -> Sequence[Droplet]:
        """Joins two listings: the plain one omits GPU droplets, and the one by tag is not promised to have them."""
        with self._reading():
            listed = self._http.listing("droplets", "droplet:read", "type=gpus")
            with contextlib.suppress(ScopeMissing):
                listed += self._http.listing("droplets", "tag:read", f"tag_name={tags.ANY}")
            ours = {data["id"]: _droplet(data) for data in listed if tags.read(data.get("tags") or [])}
        return list(ours.values())

    def delete(self, droplet_id: int) -> bool:
        """A 404 or a pending event counts as not accepted, so the caller tries again."""
        try:
            self._http.call("DELETE", f"droplets/{droplet_id}", "droplet:delete")
        except Refused:
            return False
        return True

    def check_may_read(self) -> None:
        self._find("droplets?type=gpus&per_page=1", "droplet:read")

    def check_may_use_keys(self) -> None:
        """A cleanup token that was given as the main one fails here."""
        with contextlib.suppress(Refused):
            self._http.call("GET", "account/keys/0", "ssh_key:read")

    def set_deadline(self, record: InstanceRecord, deadline: int, lifetime_s: float | None) -> int:
        assert record.id
        self.add_tag(record.id, f"{tags.deadline_prefix(record.launch)}{deadline}")
        return deadline

    def forget(self, record: InstanceRecord) -> None:
        self.delete_tag(tags.launch_tag(record.launch))
        self.delete_tag(f"{tags.deadline_prefix(record.launch)}{record.deadline}")

    def add_tag(self, droplet_id: int, tag: str) -> None:
        with contextlib.suppress(Refused):  # if it was not for existing already, the next call says so
            self._http.call("POST", "tags", "tag:create", {"name": tag})
        resources = [{"resource_id": str(droplet_id), "resource_type": "droplet"}]
        self._http.call("POST", f"tags/{tag}/resources", "droplet:update", {"resources": resources})

    def delete_tag(self, tag: str) -> None:
        self._http.call("DELETE", f"tags/{tag}", "tag:delete", once=True)

    def _find(self, path: str, scope: str) -> Json | None:
        try:
            return self._http.call("GET", path, scope)
        except Refused as error:
            if error.code != 404:
                raise
        return None


def _fingerprint(public_key: str) -> str:
    return hashlib.md5(base64.b64decode(public_key.split()[1]), usedforsecurity=False).digest().hex(":")


def _droplet(data: Json) -> Droplet:
    size = data.get("size") or {}
    addresses = (data.get("networks") or {}).get("v4") or []
    return Droplet(
        id=int(data["id"]),
        name=str(data["name"]),
        status=data["status"],
        size=data.get("size_slug") or size.get("slug", ""),
        region=(data.get("region") or {}).get("slug"),
        price_per_hour_usd=size.get("price_hourly"),
        created_at=datetime.fromisoformat(data["created_at"]).timestamp(),
        address=next((entry["ip_address"] for entry in addresses if entry.get("type") == "public"), None),
        labels=tags.read(data.get("tags") or []),
    )
