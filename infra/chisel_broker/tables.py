"""What the database holds. Amounts and times are as in money.py; migrations/ makes the tables."""

from typing import ClassVar

from sqlalchemy import BigInteger, ForeignKey, Index, Integer, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

# requested: no droplet. creating: one was asked for, and the answer is not known. booting: it exists.
# ready: its user may log in, and pays. ending: it is to be deleted. ended: it is gone, and paid for.
REQUESTED, CREATING, BOOTING, READY, ENDING, ENDED = "requested", "creating", "booting", "ready", "ending", "ended"
LIVE = (REQUESTED, CREATING, BOOTING, READY, ENDING)
_KEY = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers only an INTEGER by itself


class Table(DeclarativeBase):
    type_annotation_map: ClassVar = {int: BigInteger, str: Text}


class Deployment(Table):
    """One row. Every replica of this database is the same broker."""

    __tablename__ = "deployment"
    id: Mapped[str] = mapped_column(primary_key=True)  # in the tags of its droplets
    public_key: Mapped[str]  # the images insist on one at creation; its private half was never kept
    surveyed_at: Mapped[int]


class User(Table):
    """Whoever changes a user's money or leases holds the lock of this row."""

    __tablename__ = "users"
    id: Mapped[int] = mapped_column(_KEY, primary_key=True)
    email: Mapped[str] = mapped_column(unique=True)
    token_hash: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[int]
    revoked_at: Mapped[int | None]
    # The sums of the ledger. A constraint holds them to 0 <= reserved <= balance.
    balance: Mapped[int] = mapped_column(default=0)
    reserved: Mapped[int] = mapped_column(default=0)


class Lease(Table):
    __tablename__ = "leases"
    __table_args__ = (
        UniqueConstraint("user_id", "launch"),
        Index("leases_by_user", "user_id", "state"),
        Index("leases_by_state", "state", "next_step_at"),
    )
    id: Mapped[int] = mapped_column(_KEY, primary_key=True)
    user_id: Mapped[int] = mapped_column(BigInteger, ForeignKey("users.id"))
    state: Mapped[str]
    reason: Mapped[str | None]  # why it ends
    detail: Mapped[str | None]  # for its user: what a boot waits for, or why it failed
    next_step_at: Mapped[int | None]  # when a replica next creates, deletes or tidies for it

    # What the user asked for.
    launch: Mapped[str]  # the client's name for it, which makes the request safe to repeat
    laptop: Mapped[str]
    public_key: Mapped[str]
    size: Mapped[str]
    price_per_hour: Mapped[int]
    idle_ms: Mapped[int]
    unheard_ms: Mapped[int]  # how long after its last renewal it can still be charged for
    cap_job: Mapped[str | None]  # a run with --max-cost, and when that is spent
    cap_at: Mapped[int | None]
    requested_at: Mapped[int]
    deadline: Mapped[int]
    latest_deadline: Mapped[int]

    # The latest create request. Each has a tag and secrets of its own.
    regions_tried: Mapped[str] = mapped_column(default="")
    region: Mapped[str | None]
    tag: Mapped[str | None]
    token_hash: Mapped[str | None] = mapped_column(unique=True)
    host_key: Mapped[str | None]
    asked_at: Mapped[int | None]
    droplet_id: Mapped[int | None]
    action_id: Mapped[int | None]
    address: Mapped[str | None]

    # The times and state of the droplet.
    created_at: Mapped[int | None]
    checked_at: Mapped[int | None]  # when the droplet found itself fit for use
    usable_at: Mapped[int | None]
    renewed_at: Mapped[int | None]
    warned_at: Mapped[int | None]
    ending_at: Mapped[int | None]
    deleted_at: Mapped[int | None]  # when the cloud accepted the deletion
    stopped_at: Mapped[int | None]  # the end of its metered time
    ended_at: Mapped[int | None]

    metered_at: Mapped[int]
    charged: Mapped[int] = mapped_column(default=0)
    reserved: Mapped[int] = mapped_column(default=0)


class Entry(Table):
    """A line of the ledger. Triggers refuse to change or delete one."""

    __tablename__ = "ledger"
    __table_args__ = (Index("ledger_by_user", "user_id"),)
    id: Mapped[int] = mapped_column(_KEY, primary_key=True)
    at: Mapped[int]
    user_id: Mapped[int] = mapped_column(BigInteger, ForeignKey("users.id"))
    lease_id: Mapped[int | None] = mapped_column(BigInteger, ForeignKey("leases.id"))
    kind: Mapped[str]  # credit, reserve, charge, refund or release
    balance_change: Mapped[int]
    reserved_change: Mapped[int]
    note: Mapped[str | None]
