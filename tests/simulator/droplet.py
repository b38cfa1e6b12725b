"""One droplet as the API sees it, from its order to its deletion. It bills for all of that time."""

import threading
import time
from datetime import UTC, datetime

from simulator import catalogue
from support import wait_until

PLACEMENT_S = 0.2


class Droplet:
    def __init__(self, cloud, order, team, public_keys):
        self.cloud, self.order, self.team, self.public_keys = cloud, order, team, public_keys
        self.id, self.action_id = cloud.new_id(), cloud.new_id()
        self.name, self.size, self.tags = order["name"], order["size"], list(order.get("tags") or [])
        self.is_gpu = self.size.startswith("gpu-")
        self.status, self.created_at = "new", cloud.now()
        self.address = f"192.0.2.{len(cloud.droplets) % 254 + 1}"  # for documentation, so never routed
        self.delete_accepted_at = self.deleted_by = self.deleted_with = self.gone_at = self.machine = None
        self.was_busy_when_deleted = False
        self.fails = cloud.faults.failed_placements > 0 and bool(public_keys)
        cloud.faults.failed_placements -= self.fails
        self._hidden_until = time.monotonic() + (cloud.faults.early_404_s if public_keys else 0)
        self._ended = threading.Event()
        self.thread = threading.Thread(target=self._live, daemon=True)

    def _live(self):
        if not self._ended.wait(PLACEMENT_S) and not self.fails:
            self.status = "active"
            if self.public_keys and self.cloud.target_env and not self.cloud.faults.never_boots:
                self.machine = self.cloud.start_machine(self)
                self.machine.run(self._ended)
            self._ended.wait()
            gone_at = time.monotonic() + self.cloud.faults.delete_delay_s
            while time.monotonic() < gone_at and not self.cloud.is_closing:
                time.sleep(0.02)
        self.gone_at = self.cloud.now()

    def is_visible(self):
        return self.gone_at is None and time.monotonic() >= self._hidden_until

    def show_up(self):
        self._hidden_until = 0

    def age_to(self, seconds):
        """Put the API's clock forward, by however much real time has not done."""
        self.cloud.faults.clock_ahead_s += max(0, self.created_at + seconds - self.cloud.now())

    def await_idle_end(self):
        """Let idle time pass until something deletes it."""
        wait_until(lambda: self.machine.pass_time(16) or self.gone_at, pause_s=0.2)

    def accept_delete(self, token, user_agent=None):
        self.delete_accepted_at, self.deleted_by, self.deleted_with = self.cloud.now(), token, user_agent
        self.was_busy_when_deleted = bool(self.machine and self.machine.runs_a_program())
        self._ended.set()

    def power_off(self):
        self.status = "off"
        if self.machine:
            self.machine.power_off()

    @property
    def deadline(self):
        return max(int(tag.rpartition(":")[2]) for tag in self.tags if tag.startswith("chisel-deadline:"))

    def bill_usd(self):
        seconds = max(60, (self.gone_at or self.cloud.now()) - self.created_at)
        return max(0.01, self.cloud.prices[self.size] * seconds / 3600)

    def metadata(self):
        known = {"droplet_id": self.id, "hostname": self.name, "region": self.order["region"], "tags": self.tags}
        return {**known, "public_keys": self.public_keys, "user_data": self.order.get("user_data")}

    def to_json(self):
        # The private address comes first, as it may in the real API.
        kinds = () if self.status == "new" else (("private", "10.0.0.2"), ("public", self.address))
        v4 = [{"type": kind, "ip_address": ip, "netmask": "255.255.240.0", "gateway": "10.0.0.1"} for kind, ip in kinds]
        size = self.cloud.size_json(self.size)
        return {
            "id": self.id,
            "name": self.name,
            "status": self.status,
            "locked": self.status == "new" or self.delete_accepted_at is not None,
            "created_at": _iso(self.created_at),
            **{key: size[key] for key in ("memory", "vcpus", "disk", "gpu_info") if key in size},
            **{key: [] for key in ("features", "backup_ids", "snapshot_ids", "volume_ids")},
            "next_backup_window": None,
            "image": catalogue.image(self.order["image"]),
            "size": size,
            "size_slug": self.size,
            "region": self.cloud.region_json(self.order["region"]),
            "networks": {"v4": v4, "v6": []},
            "tags": list(self.tags),
        }

    def action_json(self):
        status = "errored" if self.fails and self.gone_at else "in-progress" if self.status == "new" else "completed"
        known = {"id": self.action_id, "type": "create", "status": status, "started_at": _iso(self.created_at)}
        return {**known, "resource_id": self.id, "resource_type": "droplet", "region_slug": self.order["region"]}


def _iso(epoch_s):
    return datetime.fromtimestamp(epoch_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
