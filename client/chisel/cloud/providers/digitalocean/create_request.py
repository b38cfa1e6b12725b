"""The request that creates a droplet, and what its refusals mean. A laptop and a broker send the same."""

import re
from typing import Literal

from chisel.cloud import tags
from chisel.cloud.gpu_types import Size
from chisel.cloud.http import Refused
from chisel.model.codec import Json

Obstacle = Literal["new_key", "droplet_quota", "gpu_quota", "image", "stock"]
_UNPROCESSABLE = 422
METADATA = {"metadata_url": "http://169.254.169.254/metadata/v1.json", "id_key": "droplet_id"}
_OBSTACLES: dict[Obstacle, str] = {
    "new_key": "invalid key identifiers",  # also said of a key that was just uploaded
    "droplet_quota": "exceed your droplet limit",
    "gpu_quota": "exceed your gpu limit",
    "image": "image",
    "stock": "not available|is unavailable|capacity",
}


def body(name: str, size: Size, image: str | None, key: int | str, labels: tags.Labels, user_data: str) -> Json:
    """Returns the request without its region."""
    return {
        "name": name,
        "size": size.slug,
        "image": image or size.image,
        "ssh_keys": [key],
        "tags": labels.to_tags(),
        "user_data": user_data,
        "monitoring": False,  # its GPU metrics would hold the counters that ncu needs
        "backups": False,
        "with_droplet_agent": False,  # it serves the web console, and installing it holds up the boot
    }


def self_destruct(api_url: str) -> Json:
    """Tells the watchdog how to learn its droplet's id, read its tags and delete it."""
    return {**METADATA, "url": f"{api_url}/v2/droplets/{{id}}", "tags_path": ["droplet", "tags"]}


def obstacle(said: str) -> Obstacle | None:
    return next((name for name, words in _OBSTACLES.items() if re.search(words, said.lower())), None)


def may_succeed_elsewhere(refusal: Refused) -> bool:
    """A refusal is free, and its words may be new to us. So any but a known limit of the account leads on."""
    return refusal.code == _UNPROCESSABLE and obstacle(refusal.said) in ("stock", "image", None)
