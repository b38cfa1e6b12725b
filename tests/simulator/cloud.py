"""The simulator's state: its teams, tokens, stock and droplets."""

import itertools
import os
import re
import threading
import time

from simulator import catalogue, http
from simulator.droplet import Droplet
from simulator.faults import Faults, Rule
from simulator.machine import Machine
from simulator.routes import CLEANUP_SCOPES
from support import write
from support.laptop import logged_calls


class Cloud:
    def __init__(self, folder, target_env):
        """Without `target_env`, the environment of a droplet's logins, no droplet boots."""
        self.folder, self.target_env = folder, target_env
        self.lock, self.faults = threading.RLock(), Faults()
        self.tokens = {
            name: f"dop_v1_{os.urandom(32).hex()}" for name in ("main", "second", "cleanup", "cleanup2", "stranger")
        }
        self.scopes = dict.fromkeys(("cleanup", "cleanup2"), CLEANUP_SCOPES)  # the others may do anything
        self.teams, self.revoked, self.account_status = {"stranger": "Strangers"}, set(), "active"
        self.prices = {slug: size[0] for slug, size in catalogue.SIZES.items()}
        self.stock = {slug: size[-1] for slug, size in catalogue.SIZES.items()}
        self.droplets, self.keys, self.tags = {}, [], set()
        self.exchanges = []  # request line, token's name, request body, status, answer's body
        self.image_tools = None  # the stand-ins on a new machine; by default all of its vendor's
        self.start_machine = Machine  # or guest.Guest
        self.customise = lambda machine: None
        self.is_closing, self.made_twice = False, []
        self._ids, self._routes = itertools.count(500_000_001), {}
        self.ssh_config = folder / "ssh_config"
        self.route(None, None)
        self._server = http.serve(self)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.is_closing = True
        self._server.shutdown()
        self._server.server_close()
        for droplet in list(self.droplets.values()):
            if not droplet.delete_accepted_at:
                droplet.accept_delete(None)
            droplet.thread.join()

    def now(self):
        return time.time() + self.faults.clock_ahead_s

    def new_id(self):
        return next(self._ids)

    def team_of(self, token):
        return self.teams.get(token, "Kernels")

    def fail(self, pattern, answer=None, **options):
        self.faults.rules.append(Rule(pattern, answer, **options))
        return self.faults.rules[-1]

    def add(self, order, team, public_keys):
        droplet = Droplet(self, order, team, public_keys)
        owner = [tag for tag in droplet.tags if tag.startswith("chisel-owner:")]
        for other in self.live():
            if (
                owner
                and owner[0] in other.tags
                and other.size == droplet.size
                and not (other.delete_accepted_at or other.fails)
            ):
                self.made_twice.append((other.name, droplet.name))
        self.droplets[droplet.id] = droplet
        self.tags |= {(team, tag) for tag in droplet.tags}
        droplet.thread.start()
        return droplet

    def plant(self, name, tags=(), size="gpu-h100x1-80gb"):
        """Somebody else's droplet in the same team. It has no machine."""
        with self.lock:
            droplet = self.add(
                {"name": name, "size": size, "region": "nyc2", "image": "gpu-h100x1-base", "tags": tags}, "Kernels", []
            )
        droplet.status = "active"
        return droplet

    def plant_chisel(self, name, deadline_in_s, kind="direct", **options):
        """As another laptop or a broker would tag it."""
        launch = os.urandom(6).hex()
        tags = ["chisel", f"chisel-kind:{kind}", f"chisel-owner:{launch[::-1]}", f"chisel-launch:{launch}"]
        return self.plant(name, [*tags, f"chisel-deadline:{launch}:{int(self.now() + deadline_in_s)}"], **options)

    def live(self):
        return [droplet for droplet in list(self.droplets.values()) if droplet.gone_at is None]

    def made(self):
        """Those that were ordered through the API."""
        return [droplet for droplet in list(self.droplets.values()) if droplet.public_keys]

    def only(self):
        (droplet,) = self.made()
        return droplet

    def requests(self, pattern=""):
        return [exchange[0] for exchange in list(self.exchanges) if re.search(pattern, exchange[0])]

    def calls(self, tool):
        return logged_calls(self.folder / "calls", tool)

    def size_json(self, slug):
        return catalogue.size(slug, self.prices[slug], () if self.faults.empty_regions else catalogue.SIZES[slug][-1])

    def region_json(self, slug):
        return catalogue.region(slug, [size for size in catalogue.SIZES if slug in self.size_json(size)["regions"]])

    def route(self, address, port):
        """The SSH configuration plays the network: every address leads to loopback, and most to a closed port."""
        with _ROUTING:
            self._routes[address] = port
            known = "".join(f"Host {address}\n  Port {port}\n" for address, port in self._routes.items() if port)
            write(self.folder, {"ssh_config.draft": f"{known}Host *\n  HostName 127.0.0.1\n  Port 9\n"})
            os.replace(self.folder / "ssh_config.draft", self.ssh_config)


_ROUTING = threading.Lock()
