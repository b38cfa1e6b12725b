"""What the agent found on a target, as the stages that plan steps need it."""

import posixpath
from dataclasses import asdict, dataclass
from typing import Self

from chisel.errors import TargetError
from chisel.model.codec import Json
from chisel.model.run import Gpu
from chisel.model.target import Target
from chisel_agent.tools import TOOLS


@dataclass(frozen=True)
class Machine:
    target: Target
    facts: Json
    may_change: bool = False  # a set-up or init step may yet bring tools that the probe did not see

    @classmethod
    def unseen(cls, target: Target, gpu: Gpu | None = None) -> Self:
        """Returns assumed facts, for planning on a target that was never contacted or is not rented yet."""
        root = target.remote_dir
        places = {"root": root, "home": "~", "agent": f"{root}/agents/HASH", "agent_python": "python3"}
        return cls(
            target, {**places, "gpus": [asdict(gpu)] if gpu else [], "tools": {}, "pythons": []}, may_change=True
        )

    @property
    def lease(self) -> Target:
        """The released name of `target`, which plug-ins can reach through `Launch.machine`."""
        return self.target

    @property
    def gpu(self) -> Gpu:
        return Gpu.from_json(next(iter(self.facts["gpus"]), None))

    @property
    def shell(self) -> str:
        return self.path_of("bash") or "sh"

    def folder(self, *parts: str) -> str:
        return posixpath.join(self.facts["root"], *parts)

    def script_argv(self, script: str) -> list[str]:
        """Returns the command that runs one of the scripts that are sent with the agent."""
        return [self.facts["agent_python"], "-I", "-S", "-B", f"{self.facts['agent']}/{script}"]

    def path_of(self, tool: str) -> str | None:
        path: str | None = self.facts["tools"].get(tool, {}).get("path")
        return path

    def version_of(self, tool: str) -> str | None:
        version: str | None = self.facts["tools"].get(tool, {}).get("version")
        return version

    def supports(self, tool: str, flag: str, *, if_unknown: bool = False) -> bool:
        flags = self.facts["tools"].get(tool, {}).get("flags")
        return flag in flags if flags else if_unknown

    def require(self, tool: str) -> str:
        """Returns the tool's path for a step's argument list, or raises if the target lacks it."""
        chosen, path = self.target.tools.get(tool), self.path_of(tool)
        if self.may_change and not (chosen and path):
            return chosen or tool
        if path is None:
            raise self.missing(tool)
        return path

    def missing(self, tool: str) -> TargetError:
        name = self.target.name
        if chosen := self.target.tools.get(tool):
            return TargetError(f"{name} has no program at {chosen}.", f"Correct {tool} under [hosts.{name}.tools].")
        hint = f"{TOOLS[tool].install_hint} there, or add its folder to `path` under [hosts.{name}] in chisel's config."
        return TargetError(f"{tool} was not found on {name}.", hint)
