"""A laptop that rents from the simulator."""

import contextlib
import json
import os

import tomlkit

from chisel import disk
from chisel.cloud.token import Token, fingerprint
from support import processes, wait_until, write
from support.laptop import Laptop, executable

# Times that a test does not set are long enough never to pass by themselves.
SETTINGS = {"poll_seconds": 0.1}


class Customer(Laptop):
    def __init__(self, folder, cloud, token="main"):
        folder.mkdir(parents=True)
        super().__init__(folder)
        self.name, self.cloud = None, cloud
        self.state, self.config = folder / "state", folder / "config.toml"
        # In place of the real ones, which would talk to this machine's own system services.
        for tool in ("systemd-inhibit", "caffeinate"):
            log = folder / "awake.log"
            executable(
                self.bin / tool,
                f'echo begin >> {log}; while [ "${{1#-}}" != "$1" ]; do shift; done; "$@"; echo end >> {log}',
            )
        self.env.update(
            DIGITALOCEAN_API_URL=cloud.url,
            CHISEL_SSH_CONFIG=str(cloud.ssh_config),
            CHISEL_STATE_DIR=str(self.state),
            CHISEL_CACHE_DIR=str(folder / "cache"),
            CHISEL_RECONNECT_S="3",
            PATH=f"{self.bin}{os.pathsep}{os.environ['PATH']}",
        )
        self.set(**SETTINGS, **({"token": cloud.tokens[token]} if token else {}))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def set(self, title="digitalocean", **settings):
        """Change a table of the config. None removes a setting."""
        document = tomlkit.parse(self.config.read_text()) if self.config.exists() else {}
        table = {**document.get(title, {}), **settings}
        document[title] = {key: value for key, value in table.items() if value is not None}
        write(self.folder, {"config.draft": tomlkit.dumps(document)})
        os.replace(self.folder / "config.draft", self.config)

    def log_in(self, url, token):
        self.env["CHISEL_API_URL"] = ""
        self.set("chisel", **SETTINGS)
        return self.chisel("login", token, "--url", url)

    def use_cleanup_token(self):
        self.set(cleanup_token=self.cloud.tokens["cleanup"])

    def records(self):
        found = []
        for path in self.state.glob("droplets/*.json"):
            with contextlib.suppress(FileNotFoundError):  # the scheduler has just removed it
                found.append(json.loads(path.read_text()))
        return found

    def schedulers(self):
        ours = processes.carrying("CHISEL_STATE_DIR", self.state)
        return [pid for pid in ours if "--watch" in processes.command_of(pid)]

    @contextlib.contextmanager
    def scheduler_held_back(self):
        """With its locks taken, chisel starts none."""
        (self.state / "locks").mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as locks:
            for token in self.cloud.tokens.values():
                name = disk.key_of(self.cloud.url, fingerprint(Token(token, "a test")))
                locks.enter_context(disk.wait_for_lock(self.state / "locks" / f"scheduler-{name}"))
            yield

    def shut_lid(self):
        """Nothing that chisel started on the laptop runs any more."""

        def none_left():
            left = processes.carrying("CHISEL_STATE_DIR", self.state)
            processes.kill(left)
            return not left

        wait_until(none_left)

    def close(self):
        super().close()
        self.shut_lid()
        for record in self.state.glob("droplets/*.json"):
            record.unlink()  # where there is no /proc to find it by, this ends the scheduler
