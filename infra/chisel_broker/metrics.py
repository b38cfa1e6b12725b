"""Prometheus metrics. None names a user or a droplet."""

import sqlalchemy as sa
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from chisel.model.codec import MICROS
from chisel_broker.database import Database
from chisel_broker.tables import LIVE, Lease

_ALL = CollectorRegistry()
REQUESTS = Counter("chisel_broker_requests", "Requests answered.", ["route", "status"], registry=_ALL)
LATENCY = Histogram("chisel_broker_request_seconds", "Time to answer.", ["route"], registry=_ALL)
FAILURES = Counter("chisel_broker_failures", "Background work that failed.", ["doing"], registry=_ALL)
ORPHANS = Counter("chisel_broker_orphans_deleted", "Droplets deleted for having no lease.", registry=_ALL)
SURVEYED = Gauge("chisel_broker_last_survey_seconds", "When this replica last reconciled.", registry=_ALL)
_LEASES = Gauge("chisel_broker_leases", "Leases of all replicas.", ["state"], registry=_ALL)
_RATE = Gauge("chisel_broker_usd_per_hour", "What those leases cost.", registry=_ALL)


def render(database: Database) -> bytes:
    totals = sa.select(Lease.state, sa.func.count(), sa.func.sum(Lease.price_per_hour)).where(Lease.state.in_(LIVE))
    with database.reading() as session:
        rows = {state: (count, int(rate)) for state, count, rate in session.execute(totals.group_by(Lease.state))}
    for state in LIVE:
        _LEASES.labels(state).set(rows.get(state, (0, 0))[0])
    _RATE.set(sum(rate for _, rate in rows.values()) / MICROS)
    return generate_latest(_ALL)
