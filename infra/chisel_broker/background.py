"""The work that goes on between requests. Every replica does all of it, and the database keeps them apart.

Each duty has a thread, so that a cloud that hangs never holds up the meter.
"""

import functools
import threading
import time
from collections.abc import Callable

import sqlalchemy as sa

from chisel.cloud.providers.digitalocean.api import Api
from chisel.errors import ChiselError
from chisel_broker import leases, logs, metrics, wallet
from chisel_broker.catalogue import Catalogue
from chisel_broker.database import FAILURES, Database, reason_of
from chisel_broker.droplets import Droplets
from chisel_broker.reconcile import Survey
from chisel_broker.settings import Settings
from chisel_broker.tables import ENDED, ENDING, LIVE, REQUESTED, Lease

# Each kind of step has its own threads, so that a rush of requests never delays a deletion.
_MOST_TASKS = {REQUESTED: 4, ENDING: 4, ENDED: 1}
_STALLED_S = 120


class BackgroundLoop:
    def __init__(self, database: Database, api: Api, catalogue: Catalogue, settings: Settings) -> None:
        self._database, self._catalogue, self._settings = database, catalogue, settings
        self._droplets = Droplets(database, api, catalogue, settings)
        self.survey = Survey(database, api, settings)
        self.cloud_works: bool | None = None
        self._listening_since = database.now()
        self._metered_at = time.monotonic()
        self._busy: dict[str, dict[int, threading.Thread]] = {state: {} for state in _MOST_TASKS}
        self._threads: list[threading.Thread] = []
        self._stopping, self._has_work = threading.Event(), threading.Event()

    def start(self) -> None:
        duties = {"meter": self.meter, "steps": self._hand_out_steps, "survey": self._survey_in_turn}
        for name, duty in duties.items():
            self._threads.append(threading.Thread(target=self._repeat, args=(name, duty), daemon=True))
            self._threads[-1].start()

    def stop(self, patience_s: float = 10) -> None:
        """Steps get a moment to finish. One that is cut off is resumed like after a crash."""
        self._stopping.set()
        self._has_work.set()
        until = time.monotonic() + patience_s
        for thread in self._threads:
            thread.join(max(0.0, until - time.monotonic()))
        for thread in [thread for tasks in self._busy.values() for thread in list(tasks.values())]:
            thread.join(max(0.0, until - time.monotonic()))

    def wake(self) -> None:
        self._has_work.set()

    def is_stalled(self) -> bool:
        return time.monotonic() - self._metered_at > _STALLED_S + self._settings.poll_seconds

    def meter(self) -> None:
        try:
            self._database.read_clock()
            with self._database.reading() as session:
                live = list(session.scalars(sa.select(Lease).where(Lease.state.in_(LIVE))))
        finally:
            # After an outage of the database, or a sleep of this machine, droplets get time to be heard again.
            if time.monotonic() - self._metered_at > max(5.0, 5 * self._settings.poll_seconds):
                self._listening_since = self._database.now()
        now, since = self._database.now(), self._listening_since
        due = {lease.user_id for lease in live if leases.needs_review(lease, self._settings, now, since)}
        # If nothing can be written, as on a full disk, droplets cannot renew their leases either.
        if sum(_attempt("meter", functools.partial(self._review, user_id)) for user_id in due) or not due:
            self._metered_at = time.monotonic()
        else:
            self._listening_since = self._database.now()

    def _review(self, user_id: int) -> None:
        with wallet.locked(self._database, user_id) as found:
            leases.review(found, self._settings, self._listening_since)
        if found.events:
            self.wake()

    def due(self, state: str) -> list[Lease]:
        waiting = sa.select(Lease).where(Lease.state == state, Lease.next_step_at <= self._database.now())
        with self._database.reading() as session:
            return list(session.scalars(waiting.order_by(Lease.next_step_at).limit(100)))

    def step(self, lease: Lease) -> None:
        _attempt("step", functools.partial(self._droplets.step, lease), lease=lease.id)

    def _hand_out_steps(self) -> None:
        for state, tasks in self._busy.items():
            if len(tasks) < _MOST_TASKS[state]:
                for lease in self.due(state):
                    if lease.id not in tasks and len(tasks) < _MOST_TASKS[state]:
                        tasks[lease.id] = thread = threading.Thread(target=self._lend_hand, args=(lease,), daemon=True)
                        thread.start()

    def _lend_hand(self, lease: Lease) -> None:
        try:
            if _attempt("step", functools.partial(self._droplets.step, lease), lease=lease.id):
                self.wake()
        finally:
            del self._busy[lease.state][lease.id]

    def _survey_in_turn(self) -> None:
        if self.survey.is_my_turn():
            self.cloud_works = _attempt("survey", self.survey.run)
            if self.cloud_works:
                metrics.SURVEYED.set_to_current_time()
        self._catalogue.refresh()

    def _repeat(self, name: str, duty: Callable[[], None]) -> None:
        signal = self._has_work if name == "steps" else self._stopping
        while not self._stopping.is_set():
            _attempt(name, duty)
            signal.wait(self._settings.poll_seconds)
            if signal is self._has_work:
                signal.clear()


def _attempt(doing: str, work: Callable[[], None], **about: object) -> bool:
    """Logs any exception and goes on, so that the task is tried again at its next turn."""
    try:
        work()
    except ChiselError as error:
        logs.warning("cloud_failed", doing=doing, error=error.message, **about)
    except FAILURES as error:
        logs.warning("database_failed", doing=doing, error=reason_of(error), **about)
    except Exception:
        logs.crash("crashed", doing=doing, **about)
    else:
        return True
    metrics.FAILURES.labels(doing).inc()
    return False
