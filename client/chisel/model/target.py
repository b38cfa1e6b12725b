"""A machine that a run may use, and the way to reach it."""

from dataclasses import dataclass, field

from chisel.model.codec import Json


@dataclass(frozen=True)
class Target:
    name: str
    ssh: str | None = None  # None is this machine
    port: int | None = None
    identity_file: str | None = None
    remote_dir: str = "~/.cache/chisel"
    path: tuple[str, ...] = ()
    tools: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    sudo: bool = False
    known_hosts: str | None = None  # a rented machine's: the only key to trust, listed under `name`
    share_connection: bool = True
    launcher: tuple[str, ...] = ()  # words that start a program in a container, say
    slurm: Json | None = None  # the host's table of that name
    spread: int = 1  # how many GPUs a sweep or a search may use at once

    @property
    def is_launched(self) -> bool:
        return bool(self.launcher) or self.slurm is not None

    def search(self, python: str | None) -> Json:
        """Returns the settings that decide which tools and Pythons the agent finds."""
        behind = {"launcher": [{**(self.slurm or {}), "time": None}, list(self.launcher)]} if self.is_launched else {}
        return {"path": list(self.path), "tools": self.tools, "python": python, **behind}
