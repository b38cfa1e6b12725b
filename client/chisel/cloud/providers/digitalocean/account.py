"""The user's own DigitalOcean account."""

import functools
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from chisel import config
from chisel.cloud import ledger
from chisel.cloud.account import Account, recorded_url
from chisel.cloud.providers.digitalocean import credentials
from chisel.cloud.token import Token
from chisel.model.progress import Progress
from chisel.model.status import Check

if TYPE_CHECKING:
    from chisel.cloud.cost_cap import InstanceRequest
    from chisel.cloud.create import Creator
    from chisel.cloud.gpu_types import Size
    from chisel.cloud.providers.digitalocean.api import Api


class DigitalOceanAccount(Account):
    provider = "digitalocean"
    name = "DigitalOcean"
    last_resort = "Or destroy it in DigitalOcean's control panel; powering off does not stop the bill."

    def __init__(
        self, settings: config.CloudSettings | None = None, token: Token | None = None, *, only_deleting: bool = False
    ) -> None:
        """With `only_deleting`, a faulty config is tolerated, and the cleanup token serves if there is no other."""
        if only_deleting:
            settings, self.config_fault = config.salvage_cloud()
        settings = settings or config.load_cloud()
        self.cleanup_token = credentials.cleanup_token(settings)
        token = token or credentials.main_token(settings) or (self.cleanup_token if only_deleting else None)
        if self.config_fault:
            settings = replace(settings, api_url=recorded_url(token) or settings.api_url)
        if settings.api_url == config.LOST_URL:
            settings = replace(settings, api_url=None)
            if not os.environ.get("DIGITALOCEAN_API_URL"):
                token = None  # it is not meant for the default address
        super().__init__(credentials.api_url(settings), token, settings)

    @classmethod
    def is_set_up(cls) -> bool:
        return credentials.main_token(config.load_cloud()) is not None

    @classmethod
    def for_renting(cls) -> Self:
        return cls()

    @classmethod
    def for_deleting(cls) -> Self:
        return cls(only_deleting=True)

    @functools.cached_property
    def api(self) -> "Api":
        return self.api_with(self.token)

    def api_with(self, token: Token) -> "Api":
        from chisel.cloud.providers.digitalocean.api import Api

        return Api(self.url, token, self.poll_s / 6)

    @property
    def is_incidental(self) -> bool:
        is_shared = self.has_token and self.token.source in credentials.SHARED_VARIABLES
        return is_shared and all(record.provider != self.provider or record.is_lent for record in ledger.records())

    def creator(self, size: "Size", wanted: "InstanceRequest", progress: Progress) -> "Creator":
        from chisel.cloud.providers.digitalocean.create import DigitalOceanCreator

        return DigitalOceanCreator(self, size, wanted, progress)

    def warnings(self) -> list[str]:
        from chisel.cloud.providers.digitalocean import check_token

        return check_token.cleanup_token_faults(self)

    def checks(self, progress: Progress) -> Iterator[Check]:
        from chisel.cloud.providers.digitalocean import check_token

        team = check_token.check_main_token(self)
        yield Check("token", "ok", f"from {self.token.source}{f', for {team}' if team else ''}")
        check_token.check_cleanup_token(self, progress)
