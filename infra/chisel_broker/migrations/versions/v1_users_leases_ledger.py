"""Users, leases, and a ledger that can only grow."""

import secrets

import sqlalchemy as sa
from alembic import op

from chisel.cloud import ssh_keys

revision = "1"
down_revision = None

_KEY = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_APPEND_ONLY = {
    "sqlite": [
        f"CREATE TRIGGER ledger_no_{verb} BEFORE {verb} ON ledger "
        "BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
        for verb in ("update", "delete")
    ],
    "postgresql": [
        "CREATE FUNCTION ledger_refuse() RETURNS trigger LANGUAGE plpgsql "
        "AS $$ BEGIN RAISE EXCEPTION 'the ledger is append-only'; END $$",
        "CREATE TRIGGER ledger_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger "
        "FOR EACH STATEMENT EXECUTE FUNCTION ledger_refuse()",
    ],
}


def _columns(texts: str = "", numbers: str = "", *, nullable: bool = False) -> list[sa.Column[object]]:
    named = [(name, sa.Text) for name in texts.split()] + [(name, sa.BigInteger) for name in numbers.split()]
    return [sa.Column(name, kind, nullable=nullable) for name, kind in named]


def upgrade() -> None:
    deployment = op.create_table("deployment", *_columns("id public_key", "surveyed_at"), sa.PrimaryKeyConstraint("id"))
    op.bulk_insert(deployment, [{"id": secrets.token_hex(6), "public_key": ssh_keys.generate()[1], "surveyed_at": 0}])
    op.create_table(
        "users",
        sa.Column("id", _KEY, primary_key=True),
        *_columns("email token_hash", "created_at balance reserved"),
        *_columns(numbers="revoked_at", nullable=True),
        sa.UniqueConstraint("email"),
        sa.UniqueConstraint("token_hash"),
        sa.CheckConstraint("0 <= reserved AND reserved <= balance", name="no_overdraft"),
    )
    op.create_table(
        "leases",
        sa.Column("id", _KEY, primary_key=True),
        sa.Column("user_id", sa.BigInteger, sa.ForeignKey("users.id"), nullable=False),
        *_columns(
            "state launch laptop public_key size regions_tried",
            "price_per_hour idle_ms unheard_ms requested_at deadline latest_deadline metered_at charged reserved",
        ),
        *_columns(
            "reason detail cap_job region tag token_hash host_key address",
            "next_step_at cap_at asked_at droplet_id action_id created_at checked_at usable_at renewed_at warned_at "
            "ending_at deleted_at stopped_at ended_at",
            nullable=True,
        ),
        sa.UniqueConstraint("user_id", "launch"),
        sa.UniqueConstraint("token_hash"),
        sa.CheckConstraint("charged >= 0 AND reserved >= 0", name="no_negative_amount"),
    )
    op.create_index("leases_by_user", "leases", ["user_id", "state"])
    op.create_index("leases_by_state", "leases", ["state", "next_step_at"])
    op.create_table(
        "ledger",
        sa.Column("id", _KEY, primary_key=True),
        sa.Column("user_id", sa.BigInteger, sa.ForeignKey("users.id"), nullable=False),
        sa.Column("lease_id", sa.BigInteger, sa.ForeignKey("leases.id")),
        *_columns("kind", "at balance_change reserved_change"),
        *_columns("note", nullable=True),
    )
    op.create_index("ledger_by_user", "ledger", ["user_id"])
    for statement in _APPEND_ONLY[op.get_bind().dialect.name]:
        op.execute(statement)
