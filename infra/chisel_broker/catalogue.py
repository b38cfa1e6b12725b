"""The GPUs that the operator lends, with the cloud's prices. Users' requests read a copy."""

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from chisel.cloud import gpu_types as sizes
from chisel.cloud.gpu_types import Size
from chisel.cloud.providers.digitalocean.api import Api
from chisel.errors import ChiselError, UsageError
from chisel_broker import logs
from chisel_broker.errors import Refusal
from chisel_broker.settings import Settings

_FRESH_POLLS = 100
_PATIENCE_S = 3


@dataclass(frozen=True)
class _Copy:
    sizes: Sequence[Size]
    open_regions: Mapping[str, Sequence[str]]
    taken_at: float


class Catalogue:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self._copy: _Copy | None = None
        self._lock = threading.Lock()

    def refresh(self) -> None:
        """It waits only briefly for another thread's attempt: requests must not queue behind a cloud that hangs."""
        if self._lock.acquire(timeout=_PATIENCE_S):
            try:
                age_s = time.monotonic() - self._copy.taken_at if self._copy else float("inf")
                if age_s > _FRESH_POLLS * self._settings.poll_seconds:
                    self._copy = _Copy(self._api.offers(), self._api.open_regions(), time.monotonic())
            finally:
                self._lock.release()

    def check_settings(self) -> None:
        copy = self._current()
        for gpu_type in self._settings.gpus:
            if not any(sizes.matches(gpu_type, size.slug) for size in copy.sizes):
                hint = f"Make it a list of: {', '.join(sorted({sizes.type_of(size.slug) for size in copy.sizes}))}."
                raise UsageError(f"CHISEL_BROKER_GPUS names {gpu_type!r}, which DigitalOcean does not have.", hint)
        for region in set(self._settings.regions) - copy.open_regions.keys():
            hint = f"Make it a list of: {', '.join(copy.open_regions)}."
            raise UsageError(f"CHISEL_BROKER_REGIONS names {region!r}, which is not an open region.", hint)

    def offered(self) -> list[Size]:
        copy, wanted, regions = self._current(), self._settings.gpus, self._settings.regions
        lent = [size for size in copy.sizes if not wanted or any(sizes.matches(name, size.slug) for name in wanted)]
        listed = [(size, sizes.listed_regions(size, copy.open_regions)) for size in lent]
        return [
            replace(size, regions=tuple(name for name in names if name in (regions or names))) for size, names in listed
        ]

    def find(self, gpu_type: str) -> Size:
        try:
            return sizes.find(self.offered(), gpu_type, "This broker")
        except Refusal:
            raise
        except UsageError as error:
            raise Refusal(400, "unknown_gpu", error.message, error.hint) from error

    def regions(self, size: Size) -> list[str]:
        return list(self._settings.regions) or sizes.regions_to_try(size, self._current().open_regions)

    def _current(self) -> _Copy:
        if self._copy is None:
            try:
                self.refresh()
            except ChiselError as error:
                logs.warning("cloud_failed", doing="prices", error=error.message)
        if self._copy is None:
            message = "The broker cannot get prices from its cloud."
            raise Refusal(503, "cloud_unavailable", message, "Try again later, or tell your operator.", 5)
        return self._copy
