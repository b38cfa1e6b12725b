"""What the operator does to accounts. No route leads here."""

import contextlib
import re
from collections.abc import Iterator

import sqlalchemy as sa

from chisel.errors import UsageError
from chisel.model import units
from chisel.model.codec import Json
from chisel_broker import leases, tokens, wallet
from chisel_broker.database import Database
from chisel_broker.tables import LIVE, Lease, User
from chisel_broker.wallet import Wallet


def add(database: Database, email: str, credit: int) -> str:
    """Returns the token, which is not kept."""
    email, token = _normal(email), tokens.for_user()
    if credit < 0:
        raise UsageError("A new user's credit cannot be negative.", "Give 0 or more.")
    try:
        with database.writing() as session:
            user = User(email=email, token_hash=tokens.digest(token), created_at=database.now())
            session.add(user)
            session.flush()
            Wallet(session, user, user.created_at).credit(credit, "opening credit")
    except sa.exc.IntegrityError as error:
        hint = "`chisel-broker top-up` adds credit, and `chisel-broker new-token` replaces a lost token."
        raise UsageError(f"{email} is a user already.", hint) from error
    return token


def top_up(database: Database, email: str, amount: int, note: str | None) -> int:
    """Returns the new balance. A negative amount takes credit back."""
    if note and not note.isprintable():
        raise UsageError("The note holds a line break or another character that cannot be printed.", "Leave it out.")
    with _wallet_of(database, email) as found:
        if -amount > found.free:
            message = f"{found.user.email} has only {units.credit(found.free)} that is not reserved."
            raise UsageError(message, "Take back less, or revoke the user first.")
        found.credit(amount, note)
        return found.balance()


def revoke(database: Database, email: str) -> int:
    """Returns how many droplets are to be destroyed for it."""
    with _wallet_of(database, email) as found:
        found.user.revoked_at = found.user.revoked_at or found.now
        for lease in found.leases:
            leases.end(found, lease, "revoked")
        return len(found.leases)


def new_token(database: Database, email: str) -> str:
    """The old one stops working, and a revoked user is let back in."""
    token = tokens.for_user()
    with _wallet_of(database, email) as found:
        found.user.token_hash, found.user.revoked_at = tokens.digest(token), None
    return token


def listing(database: Database) -> list[Json]:
    live = sa.select(sa.func.count()).where(Lease.user_id == User.id, Lease.state.in_(LIVE)).scalar_subquery()
    spent = sa.select(sa.func.sum(Lease.charged)).where(Lease.user_id == User.id).scalar_subquery()
    with database.reading() as session:
        return [
            {
                "id": user.id,
                "email": user.email,
                "revoked": user.revoked_at is not None,
                "balance_micro_usd": user.balance,
                "reserved_micro_usd": user.reserved,
                "spent_micro_usd": int(charged or 0),
                "droplets": droplets,
            }
            for user, droplets, charged in session.execute(sa.select(User, live, spent).order_by(User.email))
        ]


def id_of(database: Database, email: str) -> int:
    with database.reading() as session:
        found = session.scalar(sa.select(User.id).where(User.email == _normal(email)))
    if found is None:
        raise UsageError(f"{database} has no user {_normal(email)}.", "`chisel-broker list` names them all.")
    return found


@contextlib.contextmanager
def _wallet_of(database: Database, email: str) -> Iterator[Wallet]:
    with wallet.locked(database, id_of(database, email)) as found:
        yield found


def _normal(email: str) -> str:
    email = email.strip().lower()
    if not (re.fullmatch(r"[^@\s]+@[^@\s]+", email) and email.isprintable() and len(email) <= 254):
        raise UsageError(f"{email[:80]!r} is not an email address.", "Give one such as ada@example.org.")
    return email
