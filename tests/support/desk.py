"""A broker inside the test's process, on the simulator's clock. Its background loop works only when it is told to."""

import contextlib
import os
import socket
import threading
from dataclasses import replace

import httpx

from chisel.cloud import ssh_keys
from chisel.cloud.providers.digitalocean.api import Api
from chisel.cloud.token import Token
from chisel.errors import TargetError
from chisel_broker import server, users
from chisel_broker.database import Database
from chisel_broker.service import Service
from chisel_broker.settings import Settings
from support import wait_until
from support.operator import lease_token

DOLLAR = 1_000_000


def order(gpu_type="h100", **more):
    names = {"launch": os.urandom(6).hex(), "laptop": "0" * 12}
    return {**names, "gpu_type": gpu_type, "public_key": ssh_keys.generate()[1], **more}


class Desk:
    def __init__(self, cloud, database_url, **settings):
        self.cloud, self.database = cloud, Database(database_url)
        self.database.now = lambda: round(cloud.now() * 1000)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.settings = replace(Settings(url=self.url, requests_per_minute=100_000), **settings)
        self.service = Service(self.database, Api(cloud.url, Token(cloud.tokens["main"], "a test"), 0), self.settings)
        self.background = self.service.background
        self._web = server.web_server(self.service)
        self._thread = threading.Thread(target=self._web.run, args=([self._listener],), daemon=True)
        self._thread.start()
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60, verify=False)

    def close(self):
        self.http.close()
        self._web.should_exit = True
        self._thread.join()
        self.background.stop()
        self.database.engine.dispose()

    def user(self, name="ada", dollars=10):
        return Caller(self, users.add(self.database, f"{name}@example.org", round(dollars * DOLLAR)))

    def turn(self):
        """Each of the background loop's duties, once."""
        self.background.meter()
        for state in ("requested", "ending", "ended"):
            for lease in self.background.due(state):
                self.background.step(lease)
        # The simulator takes a moment of real time to place a droplet, and to delete one.
        wait_until(lambda: not any(d.status == "new" or d.delete_accepted_at for d in self.cloud.live()))
        with contextlib.suppress(TargetError):
            self.background.survey.run()

    def wait(self, seconds, renewing=(), every=20):
        """Let time pass, with these droplets' watchdogs at work."""
        while seconds > 0:
            self.cloud.faults.clock_ahead_s += min(every, seconds)
            seconds -= every
            for droplet in renewing:
                self.renew(droplet)
            self.turn()

    def renew(self, droplet, state="usable", **more):
        self.service._droplet_limit._paid_until.clear()  # it goes by real time
        return Caller(self, lease_token(droplet)).send("POST", "/v1/lease/renew", {"state": state, **more})


class Caller:
    def __init__(self, desk, token):
        self.desk, self.token = desk, token

    def send(self, method, path, body=None, **options):
        return self.desk.http.request(
            method, path, json=body, headers={"Authorization": f"Bearer {self.token}"}, **options
        )

    def get(self, path):
        return self.send("GET", path).raise_for_status().json()

    def ask(self, gpu_type="h100", **more):
        return self.send("POST", "/v1/leases", order(gpu_type, **more))

    def booting(self, gpu_type="h100", **more):
        """The lease's path, and its droplet."""
        lease = self.ask(gpu_type, **more).raise_for_status().json()
        self.desk.turn()
        named = [droplet for droplet in self.desk.cloud.made() if droplet.name == lease["name"]]
        return f"/v1/leases/{lease['id']}", named[-1] if named else None

    def ready(self, gpu_type="h100", **more):
        path, droplet = self.booting(gpu_type, **more)
        assert self.desk.renew(droplet).json()["state"] == "ready"
        return path, droplet

    @property
    def balance(self):
        return self.get("/v1/me")["balance_micro_usd"]
