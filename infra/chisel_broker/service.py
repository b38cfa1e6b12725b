"""One replica's parts, and who is calling it."""

import contextlib
from collections.abc import Iterator

import sqlalchemy as sa

from chisel.cloud.providers.digitalocean.api import Api
from chisel_broker import leases, tokens, wallet
from chisel_broker.background import BackgroundLoop
from chisel_broker.catalogue import Catalogue
from chisel_broker.database import Database
from chisel_broker.errors import Refusal
from chisel_broker.limits import RateLimit
from chisel_broker.settings import Settings
from chisel_broker.tables import ENDED, Lease, User
from chisel_broker.wallet import Wallet

_USER = sa.select(User).where(User.token_hash == sa.bindparam("digest"))
_LEASE = sa.select(Lease.id, Lease.user_id).where(Lease.token_hash == sa.bindparam("digest"), Lease.state != ENDED)
_DROPLET_REQUESTS_PER_POLL = 3


class Service:
    def __init__(self, database: Database, api: Api, settings: Settings) -> None:
        self.database, self.settings = database, settings
        self.catalogue = Catalogue(api, settings)
        self.background = BackgroundLoop(database, api, self.catalogue, settings)
        self.user_limit = RateLimit(settings.requests_per_minute)
        # This limit is separate from the user's, so that a busy laptop can never block its own droplet's renewals.
        self._droplet_limit = RateLimit(max(1, round(_DROPLET_REQUESTS_PER_POLL * 60 / settings.poll_seconds)))

    @contextlib.contextmanager
    def looking(self, digest: str) -> Iterator[Wallet]:
        """The wallet of the user with that token, without its lock."""
        with self.database.reading() as session:
            if (user := session.scalar(_USER, {"digest": digest})) is None:
                raise unknown_token()
            self.user_limit.spend(digest)
            leases.check_admitted(user.revoked_at)
            yield Wallet(session, user, self.database.now())

    def user_id(self, digest: str) -> int:
        with self.looking(digest) as found:
            return found.user.id

    @contextlib.contextmanager
    def changing(self, user_id: int) -> Iterator[Wallet]:
        with wallet.locked(self.database, user_id) as found:
            yield found
        if found.events:
            self.background.wake()

    @contextlib.contextmanager
    def own_lease(self, token: str) -> Iterator[tuple[Wallet, Lease]]:
        """Returns the lease of a droplet's token, which gives access to nothing else."""
        refusal = Refusal(401, "unknown_token", "That is not the token of a lease.", "It ends with its lease.")
        self._droplet_limit.check(digest := tokens.digest(token))
        with self.database.reading() as session:
            if (row := session.execute(_LEASE, {"digest": digest}).first()) is None:
                raise refusal
        self._droplet_limit.spend(digest)
        with self.changing(row.user_id) as found:
            lease = found.find(row.id)
            if lease is None or lease.token_hash != digest or lease.state == ENDED:
                raise refusal
            yield found, lease


def unknown_token() -> Refusal:
    hint = "Ask your operator for a token, and give it to `chisel login`."
    return Refusal(401, "unknown_token", "The broker does not know that token.", hint)
