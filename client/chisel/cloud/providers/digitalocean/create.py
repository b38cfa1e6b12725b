"""Asks DigitalOcean for one droplet: the free checks, the price, and each region in turn."""

import time

from chisel.cloud import gpu_types, ledger
from chisel.cloud.account import owner
from chisel.cloud.create import Creator, SoldOut
from chisel.cloud.http import Refused
from chisel.cloud.ledger import InstanceRecord
from chisel.cloud.providers.digitalocean import check_token, create_request
from chisel.cloud.providers.digitalocean.account import DigitalOceanAccount
from chisel.errors import TargetError, UsageError
from chisel.model.codec import Json


class DigitalOceanCreator(Creator):
    account: DigitalOceanAccount

    def prepare(self) -> None:
        account = self.account
        if account.team and account.team.status == "locked":
            message = f"The DigitalOcean account {account.team.name} is locked. {account.team.status_message}"
            raise TargetError(message.strip(), "Its control panel says why.")
        check_token.check_main_token(account)
        check_token.check_cleanup_token(account, self.progress)
        regions = account.api.open_regions()
        if unknown := [name for name in account.settings.regions if name not in regions]:
            hint = f"Make `regions` in the config a list of: {', '.join(regions)}."
            raise UsageError(f"DigitalOcean has no open region {unknown[0]!r}.", hint)
        self._regions = list(account.settings.regions) or gpu_types.regions_to_try(self.size, regions)
        self._tried: list[str] = []
        self._refusals: dict[str | None, Refused] = {}
        super().prepare()
        self._key = account.api.register_key(f"chisel-{owner()}", self.public_key)

    def send(self, record: InstanceRecord) -> InstanceRecord:
        """Tries each region that is left, until one accepts the request."""
        script = self.user_data(record, create_request.self_destruct(self.account.url))
        image = self.account.settings.image
        body = create_request.body(record.name, self.size, image, self._key, self.labels(record), script)
        while self._regions:
            self._tried.append(region := self._regions.pop(0))
            if created := self._request_in(record, {**body, "region": region}):
                return created
        raise self._sold_out()

    def _request_in(self, record: InstanceRecord, body: Json) -> InstanceRecord | None:
        account, began = self.account, time.monotonic()
        while True:
            record = ledger.update(record, asked_at=account.api.now(), region=body["region"])
            try:
                droplet, action_id = account.api.create(body)
            except Refused as error:
                if create_request.obstacle(error.said) == "new_key" and time.monotonic() - began < account.settle_s:
                    account.pause()
                    continue
                self._explain(error)
                self.progress.note(f"None in {body['region']}")
                return None
            return ledger.note(record, id=droplet.id, created_at=droplet.created_at, action_id=action_id)

    def _explain(self, error: Refused) -> None:
        """Returns only if another region is worth a try."""
        obstacle = create_request.obstacle(error.said)
        if obstacle in ("gpu_quota", "droplet_quota"):
            limit = "GPU" if obstacle == "gpu_quota" else "droplet"
            hint = f"Ask DigitalOcean's support to raise the {limit} limit, or destroy a droplet (see `chisel status`)."
            if limit == "GPU":
                hint += " New accounts start with a GPU limit of zero."
            raise TargetError(f"Your account's quota, not DigitalOcean's stock, is in the way: {error.said}", hint)
        if obstacle != "stock" and not create_request.may_succeed_elsewhere(error):
            raise error
        self._refusals[obstacle] = error

    def _sold_out(self) -> TargetError:
        """A refusal for another reason comes from a region that may well have the size, so it is the one to report."""
        if refusal := self._refusals.get("image"):
            image = self.account.settings.image or self.size.image
            hint = "Set `image` in the config to a GPU image that `doctl compute image list --public` shows."
            return TargetError(f"DigitalOcean cannot start the image {image}. It said: {refusal.said}", hint)
        if refusal := self._refusals.get(None):
            return refusal
        said = f" It said: {self._refusals['stock'].said}" if self._refusals else ""
        message = f"DigitalOcean has no {self.size.slug} in stock in {', '.join(self._tried)}.{said}"
        widen = ", remove `regions` from the config" if self.account.settings.regions else ""
        return SoldOut(message, f"Try again later{widen}, or choose another --gpu-type from `chisel gpus`.")
