"""Connections, transactions, migrations and the clock, the same on SQLite and PostgreSQL."""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from chisel.errors import TargetError, UsageError
from chisel_broker.tables import Deployment

_FORMS = "Set CHISEL_BROKER_DB to sqlite:////path/to/broker.db or postgresql://USER:PASSWORD@HOST/NAME."
_MIGRATION_LOCK = 0x63686973656C
_PATIENCE_S = 20
FAILURES = (sa.exc.DBAPIError, sa.exc.TimeoutError)


class Database:
    def __init__(self, url: str) -> None:
        """It is migrated by the time that this returns."""
        self._url = _parse(url)
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        self.engine = _sqlite(self._url) if self.is_sqlite else _postgresql(self._url)
        self._readers = self.engine if self.is_sqlite else self.engine.execution_options(isolation_level="AUTOCOMMIT")
        # SQLite has one writer, and its own way to wait for that is to sleep and try again.
        self._turn = threading.Lock() if self.is_sqlite else contextlib.nullcontext()
        self._skew_s = 0.0
        with self.explaining():
            self._migrate()
            self.read_clock()
            with self.reading() as session:
                self.broker_id, self.public_key = session.execute(sa.select(Deployment.id, Deployment.public_key)).one()

    def __str__(self) -> str:
        return self._url.set(query={}).render_as_string(hide_password=True)

    def now(self) -> int:
        """By the database's clock, which all replicas share."""
        return round((time.time() + self._skew_s) * 1000)

    def read_clock(self) -> None:
        with self.reading() as session:
            if self.is_sqlite:
                session.execute(sa.select(1))
                return
            session.connection()
            before = time.time()
            theirs = float(session.scalars(sa.text("SELECT extract(epoch FROM clock_timestamp())")).one())
            after = time.time()
        if not before <= theirs - self._skew_s <= after:  # within the round trip, the old reading is as good
            self._skew_s = theirs - (before + after) / 2

    def reading(self) -> Session:
        """Without a transaction: each statement sees what is committed."""
        return Session(self._readers, expire_on_commit=False)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Session]:
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            if self.is_sqlite:
                session.execute(sa.text("BEGIN IMMEDIATE"))  # it has no row locks, so this stands in for them
            yield session

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            raise TargetError(f"Cannot use the database {self}: {reason_of(error)}", _FORMS) from error

    def _migrate(self) -> None:
        from alembic import command, config, util

        scripts = config.Config()
        scripts.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with self.writing() as session:
            if not self.is_sqlite:
                session.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            scripts.attributes["connection"] = session.connection()
            try:
                command.upgrade(scripts, "head")
            except util.CommandError as error:
                message = f"{self} is of a later chisel-broker, or of another program: {error}."
                raise UsageError(message, "Upgrade chisel, or name another database in CHISEL_BROKER_DB.") from error


def reason_of(error: Exception) -> str:
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0]


def _parse(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError("CHISEL_BROKER_DB is not a database URL.", _FORMS) from None  # it may hold a password
    backend = url.get_backend_name()
    if backend in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if backend != "sqlite":
        raise UsageError(f"The broker runs on SQLite or PostgreSQL, not on {backend}.", _FORMS)
    if url.database in (None, "", ":memory:") or url.host or url.query:
        raise UsageError("CHISEL_BROKER_DB must name a file, and just that.", _FORMS)
    return url.set(drivername="sqlite", database=str(Path(str(url.database)).expanduser().absolute()))


def _sqlite(url: sa.URL) -> sa.Engine:
    path = Path(str(url.database))
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(0o600)
    engine = sa.create_engine(
        url, connect_args={"timeout": _PATIENCE_S, "isolation_level": None}, hide_parameters=True, pool_size=20
    )

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: sqlite3.Connection, _: object) -> None:
        for _attempt in range(200):
            # The switch of a new file does not wait for another process's, whatever the timeout.
            with contextlib.suppress(sqlite3.OperationalError):
                connection.execute("PRAGMA journal_mode = WAL")
                break
            time.sleep(0.01)
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = FULL")

    return engine


def _postgresql(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(
        url,
        connect_args={} if "connect_timeout" in url.query else {"connect_timeout": 10},
        isolation_level="READ COMMITTED",
        hide_parameters=True,
        pool_size=20,
        max_overflow=0,
        pool_timeout=_PATIENCE_S,
    )

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        """A replica that freezes must not keep a user's lock."""
        connection.execute(f"SET idle_in_transaction_session_timeout = '{_PATIENCE_S // 2}s'")
        connection.execute(f"SET lock_timeout = '{_PATIENCE_S}s'")
        connection.commit()

    return engine
