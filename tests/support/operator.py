"""Whoever runs a broker: the real program, its replicas, and a look at the books."""

import json
import os
import re
import subprocess
import sys
from collections import Counter

import sqlalchemy as sa

from chisel_broker.database import Database
from chisel_broker.tables import Entry, Lease, User
from support import wait_until
from support.laptop import finish


class Operator:
    def __init__(self, folder, cloud, database_url):
        self.folder, self.cloud, self.database_url = folder, cloud, database_url
        self.env = {"DIGITALOCEAN_API_URL": cloud.url, "CHISEL_DO_TOKEN": cloud.tokens["main"]}
        self.set(db=database_url, poll_seconds=0.1, requests_per_minute=100_000)
        self.log_path, self._started = folder / "broker.log", []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self._started:
            process.kill()
            process.wait()

    def set(self, **settings):
        self.env.update({f"CHISEL_BROKER_{name.upper()}": str(value) for name, value in settings.items()})

    def start(self, *arguments, stderr=subprocess.PIPE):
        command = [sys.executable, "-m", "chisel_broker", *map(str, arguments)]
        env = {**os.environ, **self.env}
        self._started.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=stderr, text=True))
        return self._started[-1]

    def run(self, *arguments, expect=0):
        result = finish(self.start(*arguments), expect)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def serve(self, port=0):
        """The replica's process, with its address as `url`."""
        before = len(self.events("serving"))
        with self.log_path.open("ab") as log:
            replica = self.start("serve", "--port", port, stderr=log)
        wait_until(lambda: replica.poll() is not None or len(self.events("serving")) > before)
        assert replica.poll() is None, self.log_path.read_text()
        replica.url = self.events("serving")[-1]["address"]
        return replica

    def events(self, name):
        text = self.log_path.read_text() if self.log_path.exists() else ""
        return [json.loads(line) for line in text.rpartition("\n")[0].splitlines() if f'"event": "{name}"' in line]


def lease_token(droplet):
    """What any process on that droplet can read."""
    return re.search(r"chisel_lease_\w+", droplet.order["user_data"])[0]


def audit(database, cloud=None):
    """What must hold of the books at any time, and with `cloud` once nothing is live. Returns the leases."""
    database = Database(database) if isinstance(database, str) else database
    with database.reading() as session:
        users, leases, entries = (list(session.scalars(sa.select(t).order_by(t.id))) for t in (User, Lease, Entry))
    balance, reserved, charged, held = Counter(), Counter(), Counter(), Counter()
    owners = {lease.id: lease.user_id for lease in leases}
    for entry in entries:
        assert type(entry.balance_change) is type(entry.reserved_change) is int
        assert owners.get(entry.lease_id, entry.user_id) == entry.user_id
        balance[entry.user_id] += entry.balance_change
        reserved[entry.user_id] += entry.reserved_change
        charged[entry.lease_id] -= entry.balance_change
        held[entry.lease_id] += entry.reserved_change
        assert 0 <= reserved[entry.user_id] <= balance[entry.user_id], "an overdraft"
    assert all((user.balance, user.reserved) == (balance[user.id], reserved[user.id]) for user in users)
    for lease in leases:
        assert (lease.charged, lease.reserved) == (charged[lease.id], held[lease.id])
        assert lease.usable_at or not lease.charged, "a boot that was never usable was charged"
    if cloud:
        assert [droplet.name for droplet in cloud.live() if droplet.public_keys] == [], "an orphan"
        assert {(lease.state, lease.reserved) for lease in leases} <= {("ended", 0)}
        for lease in filter(lambda lease: lease.charged, leases):
            droplet = cloud.droplets[lease.droplet_id]
            assert droplet.name.endswith(lease.launch)
            # Three seconds are for the time that answers take on a busy machine.
            assert lease.charged / 1e6 <= droplet.bill_usd() + 3 * cloud.prices[lease.size] / 3600, "a double charge"
    return leases
