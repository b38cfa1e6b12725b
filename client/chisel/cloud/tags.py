"""A droplet's tags say whose it is and when it must be gone, so that a token is all that a sweep needs."""

import re
from dataclasses import dataclass

ANY = "chisel"
DIRECT = "direct"  # the kind that a laptop made with its own token
BROKER = "broker"


@dataclass(frozen=True)
class Labels:
    kind: str
    owner: str
    launch: str  # unique, and chosen before the create request
    deadline: int | None  # epoch seconds

    def to_tags(self) -> list[str]:
        named = [f"chisel-kind:{self.kind}", f"chisel-owner:{self.owner}", launch_tag(self.launch)]
        return [ANY, *named, f"{deadline_prefix(self.launch)}{self.deadline}"]


def launch_tag(launch: str) -> str:
    return f"chisel-launch:{launch}"


def deadline_prefix(launch: str) -> str:
    """With the launch in it, no two droplets share a deadline's tag, and it can go with its droplet."""
    return f"chisel-deadline:{launch}:"


def read(tags: list[str]) -> Labels | None:
    """None unless there is exactly one of each. Of several deadlines, the latest counts."""
    found = []
    for key in ("kind", "owner", "launch"):
        values = {match[1] for tag in tags if (match := re.fullmatch(rf"chisel-{key}:([a-z0-9_-]+)", tag.lower()))}
        if len(values) != 1:
            return None
        found.append(values.pop())
    kind, owner, launch = found
    pattern = re.escape(deadline_prefix(launch)) + r"([0-9]{1,11})"
    deadlines = [int(match[1]) for tag in tags if (match := re.fullmatch(pattern, tag.lower()))]
    return Labels(kind, owner, launch, max(deadlines, default=None))
