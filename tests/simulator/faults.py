"""The ways in which the simulator can go wrong. Change them at any time."""

import re
from dataclasses import dataclass, field

LOST_REPLY = "lost"  # the connection closes with no answer


@dataclass
class Rule:
    """What happens to requests that match `pattern`, such as "POST /v2/droplets$"."""

    pattern: str
    answer: int | str | None = None  # a status or LOST_REPLY, in place of the real answer
    message: str = "Something went wrong."
    takes_effect: bool = False  # the request is carried out all the same
    times: float = 1
    skip: int = 0
    then: object = None  # called before the answer is sent
    token: str | None = None  # only requests with the token of this name

    def claims(self, request, token):
        if self.times <= 0 or not re.search(self.pattern, request) or self.token not in (None, token):
            return False
        self.skip -= 1
        self.times -= self.skip < 0
        return self.skip < 0


@dataclass
class Faults:
    rules: list = field(default_factory=list)
    early_404_s: float = 0  # a new droplet is in no listing, and unknown by its id
    failed_placements: int = 0  # the next so many creates are accepted, and then vanish
    locked_deletes: int = 0  # the next so many deletes meet a pending event
    delete_delay_s: float = 0
    tag_listing_omits_gpus: bool = False
    page_size: int = 200  # smaller, it puts a listing on several pages
    key_delay_s: float = 0
    empty_regions: bool = False
    regions_without_image: tuple = ()
    login_gate_s: float = 0
    never_boots: bool = False
    ignores_user_data: bool = False  # all of it but the keys
    gpu_limit: int = 10
    droplet_limit: int = 25
    clock_ahead_s: float = 0
