"""Many users at once against several replicas, while those are killed at random. Each also plays its watchdog."""

import contextlib
import http.client
import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from chisel_broker import money, users
from chisel_broker.database import Database
from support import wait_until
from support.desk import order
from support.operator import audit, lease_token
from support.sockets import reserve_port

# A kill in the middle of a create is noticed after 40 polls. Silence and boots outlast a restart on a busy machine.
SETTINGS = {"poll_seconds": 0.25, "silence_minutes": 0.15, "boot_minutes": 2, "failed_boots_per_hour": 1000}


class Connection:
    """To whichever replica answers, as behind a load balancer. A request that fails is sent again."""

    def __init__(self, ports, chance):
        self._ports, self._chance, self._open = ports, chance, None
        self.retries = 0

    def send(self, token, method, path, body=None):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        give_up_at = time.monotonic() + 120
        while time.monotonic() < give_up_at:
            self._open = self._open or http.client.HTTPConnection("127.0.0.1", self._chance.choice(self._ports), 60)
            with contextlib.suppress(OSError, http.client.HTTPException):
                self._open.request(method, path, None if body is None else json.dumps(body).encode(), headers)
                answer = self._open.getresponse()
                data = answer.read()
                assert answer.status != 500, data
                if answer.status not in (429, 503):
                    return answer.status, json.loads(data or "null")
            self.close()
            self.retries += 1
            time.sleep(0.2)
        raise AssertionError("no replica answered")

    def close(self):
        if self._open:
            self._open.close()
        self._open = None


class Crowd:
    def __init__(self, operator, size, replicas=2, **settings):
        self.operator, self.cloud, self.database = operator, operator.cloud, Database(operator.database_url)
        self.cloud.target_env, self.cloud.faults.gpu_limit, self.cloud.faults.droplet_limit = None, 10**6, 10**6
        operator.set(**{**SETTINGS, **settings})
        # A third can afford only one lease.
        self.tokens = [users.add(self.database, f"u{n}@example.org", 10**7 if n % 3 else 400_000) for n in range(size)]
        self.ports = [reserve_port() for _ in range(replicas)]
        self.replicas = [operator.serve(port) for port in self.ports]
        self.tally, self._tallying = Counter(), threading.Lock()
        self._owners, self._given_up = {}, set()

    def play(self, rounds, seed=0):
        """Returns what happened, once every lease has ended and the books are checked."""
        done = threading.Event()
        with ThreadPoolExecutor(len(self.tokens) + 1) as pool:
            killer = pool.submit(self._kill, random.Random(seed), done)
            people = [pool.submit(self._use, token, rounds, f"{seed}-{n}") for n, token in enumerate(self.tokens)]
            try:
                for person in people:
                    person.result()
            finally:
                done.set()
            killer.result()
        wait_until(lambda: time.sleep(0.5) or self._is_quiet(), 120)
        self._check()
        return self.tally

    def _count(self, what, amount=1):
        with self._tallying:
            self.tally[what] += amount

    def _kill(self, chance, done):
        while not done.wait(chance.uniform(0.5, 4)):
            index = chance.randrange(len(self.replicas))
            self.replicas[index].kill()
            self.replicas[index].wait()
            self._count("replicas killed")
            self.replicas[index] = self.operator.serve(self.ports[index])

    def _use(self, token, rounds, seed):
        chance = random.Random(seed)
        with contextlib.closing(Connection(self.ports, chance)) as line:
            for _ in range(rounds):
                status, lease = line.send(token, "POST", "/v1/leases", order(chance.choice(["h100", "l40s"])))
                assert status in (202, 402, 409), lease
                if status == 202:
                    assert self._owners.setdefault(lease["id"], token) == token
                    self._hold(line, token, lease, chance)
                else:
                    self._count(f"refused: {lease['error']['code']}")
                    time.sleep(2)
            self._count("requests sent again", line.retries)

    def _hold(self, line, token, lease, chance):
        path, way = f"/v1/leases/{lease['id']}", chance.choice(["down", "down", "idle", "idle", "silent", "give up"])
        renewals, secret = chance.randrange(2, 5), None
        while renewals and lease["state"] in ("booting", "ready"):
            time.sleep(chance.uniform(0.5, 3))
            self._pry(line, token, chance)
            secret = secret or next((lease_token(d) for d in self.cloud.made() if d.name == lease["name"]), None)
            if way == "give up":
                break
            if secret:
                lease |= line.send(secret, "POST", "/v1/lease/renew", {"state": "usable"})[1]
                renewals -= lease["state"] == "ready"
            if not secret or "error" in lease:
                lease = line.send(token, "GET", path)[1]
        if way in ("down", "give up"):
            self._given_up.add(lease["id"])
            assert line.send(token, "DELETE", path)[0] == 202
        elif way == "idle" and secret:
            line.send(secret, "POST", "/v1/lease/end", {"reason": "idle"})

    def _pry(self, line, token, chance):
        lease_id = chance.choice(list(self._owners))
        if chance.random() < 0.3:
            assert all(self._owners[own["id"]] == token for own in line.send(token, "GET", "/v1/leases")[1]["leases"])
        elif self._owners[lease_id] != token:
            assert line.send(token, chance.choice(["GET", "DELETE"]), f"/v1/leases/{lease_id}")[0] == 404
            self._count("tries at another's lease")

    def _is_quiet(self):
        return not (self.cloud.live() or any(user["droplets"] for user in users.listing(self.database)))

    def _check(self):
        leases, names = audit(self.database, self.cloud), [droplet.name for droplet in self.cloud.made()]
        assert len(names) == len(set(names)), "a lease had two droplets"
        assert {lease.id for lease in leases} == self._owners.keys()
        for lease in leases:
            assert lease.reason != "down" or lease.id in self._given_up, "somebody else ended it"
            owed = money.cost(lease.price_per_hour, lease.stopped_at - lease.created_at) if lease.usable_at else 0
            assert lease.charged == owed
            self._count(f"leases ended: {lease.reason}")
        self._count("orphans deleted", len(self.operator.events("orphan_deleted")))
        assert self.operator.events("crashed") == []
