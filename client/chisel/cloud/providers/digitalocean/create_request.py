"""The request that creates a droplet, and what its refusals mean. A laptop and a broker send the same."""

import re
from typing import Literal

from chisel.cloud import gpu_types, tags
from chisel.cloud.gpu_types import Size
from chisel.model.codec import Json

Obstacle = Literal["new_key", "droplet_quota", "gpu_quota", "stock"]
_LONGEST_MARGIN_S = 300
_OBSTACLES: dict[Obstacle, str] = {
    "new_key": "invalid key identifiers",  # also said of a key that was just uploaded
    "droplet_quota": "exceed your droplet limit",
    "gpu_quota": "exceed your gpu limit",
    "stock": "not available|is unavailable|capacity",
}


def name_of(slug: str, launch: str) -> str:
    return f"chisel-{re.sub('[^a-z0-9]', '', gpu_types.type_of(slug))}-{launch}"


def body(name: str, size: Size, image: str | None, key: int | str, labels: tags.Labels, user_data: str) -> Json:
    """All but the region."""
    return {
        "name": name,
        "size": size.slug,
        "image": image or size.image,
        "ssh_keys": [key],
        "tags": labels.to_tags(),
        "user_data": user_data,
        "monitoring": False,  # its GPU metrics would hold the counters that ncu needs
        "backups": False,
    }


def margin_s(lifetime_s: float) -> float:
    """How long before its deadline a droplet stops its jobs, so that their results can come home."""
    return min(_LONGEST_MARGIN_S, lifetime_s / 10)


def obstacle(said: str) -> Obstacle | None:
    return next((name for name, words in _OBSTACLES.items() if re.search(words, said.lower())), None)
