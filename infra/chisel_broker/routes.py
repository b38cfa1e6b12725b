"""The HTTP API: each route finds its caller, applies one rule and shows the result."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST

from chisel_broker import leases, metrics, money, payloads, tokens, views
from chisel_broker.errors import Refusal
from chisel_broker.service import Service, unknown_token
from chisel_broker.tables import Lease
from chisel_broker.wallet import Wallet

_Bearer = HTTPAuthorizationCredentials | None
_OF_USER = HTTPBearer(scheme_name="user", description="From `chisel-broker add-user`.", auto_error=False)
_OF_LEASE = HTTPBearer(scheme_name="lease", description="A droplet's own. It can do nothing else.", auto_error=False)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


_Service = Annotated[Service, Depends(_service)]


async def _user_digest(service: _Service, bearer: Annotated[_Bearer, Depends(_OF_USER)]) -> str:
    if bearer is None:
        raise unknown_token()
    service.user_limit.check(digest := tokens.digest(bearer.credentials))
    return digest


def _user_id(service: _Service, digest: Annotated[str, Depends(_user_digest)]) -> int:
    """As a dependency it comes before the body's validation, so that bad requests count towards the limit too."""
    return service.user_id(digest)


async def _lease_token(bearer: Annotated[_Bearer, Depends(_OF_LEASE)]) -> str:
    if bearer is None:
        raise unknown_token()
    return bearer.credentials


_Digest = Annotated[str, Depends(_user_digest)]
_UserId = Annotated[int, Depends(_user_id)]
_LeaseToken = Annotated[str, Depends(_lease_token)]
_LeaseId = Annotated[int, Path(ge=1, le=2**53)]
_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": payloads.Failure, "description": "A refusal, with its cause and the next step."}
    for status in ("4XX", 503)
}
router = APIRouter(responses=_REFUSALS)


@router.get("/v1/me")
def me(service: _Service, digest: _Digest) -> payloads.Me:
    """The caller's balance and limits."""
    with service.looking(digest) as wallet:
        return views.me(wallet, service.settings, service.database.broker_id)


@router.get("/v1/gpus")
def gpus(service: _Service, _: _UserId) -> payloads.Gpus:
    """What can be leased, at today's prices."""
    return payloads.Gpus(
        gpus=[
            payloads.Gpu(
                size=size.slug,
                vendor=size.vendor,
                gpu_count=size.gpu_count,
                vram_gb=size.vram_gb,
                price_per_hour_micro_usd=money.from_price(size.price_per_hour_usd),
                available=size.available,
                regions=list(size.regions),
            )
            for size in service.catalogue.offered()
        ]
    )


@router.get("/v1/leases")
def list_leases(service: _Service, digest: _Digest) -> payloads.Leases:
    """The caller's leases that have not ended."""
    with service.looking(digest) as wallet:
        return payloads.Leases(leases=[views.lease(wallet, lease) for lease in wallet.leases])


@router.post("/v1/leases", status_code=202)
def begin_lease(service: _Service, user_id: _UserId, order: payloads.Order) -> payloads.LeaseView:
    """Reserve credit and order a droplet. Read the lease until it is ready."""
    if service.settings.url is None:
        message = "This broker has no address that its droplets could reach."
        raise Refusal(409, "not_set_up", message, "Its operator has to set CHISEL_BROKER_URL.")
    size = service.catalogue.find(order.gpu_type)
    with service.changing(user_id) as wallet:
        return views.lease(wallet, leases.begin(wallet, service.settings, order, size))


@router.get("/v1/leases/{lease_id}")
def read_lease(service: _Service, digest: _Digest, lease_id: _LeaseId) -> payloads.LeaseView:
    """One of the caller's leases, also after it has ended."""
    with service.looking(digest) as wallet:
        return views.lease(wallet, _mine(wallet, lease_id))


@router.patch("/v1/leases/{lease_id}")
def extend_lease(
    service: _Service, user_id: _UserId, lease_id: _LeaseId, extension: payloads.Extension
) -> payloads.LeaseView:
    """Move the deadline, never closer."""
    with service.changing(user_id) as wallet:
        lease = _mine(wallet, lease_id)
        leases.extend(wallet, service.settings, lease, extension.lifetime_s)
        return views.lease(wallet, lease)


@router.delete("/v1/leases/{lease_id}", status_code=202)
def end_lease(service: _Service, user_id: _UserId, lease_id: _LeaseId) -> payloads.LeaseView:
    """Have the droplet destroyed. The lease has ended once the cloud confirms that."""
    with service.changing(user_id) as wallet:
        lease = _mine(wallet, lease_id)
        leases.end(wallet, lease, "down")
        return views.lease(wallet, lease)


@router.post("/v1/lease/renew")
def renew_own_lease(service: _Service, token: _LeaseToken, report: payloads.Report) -> payloads.Renewal:
    """A droplet's sign of life."""
    with service.own_lease(token) as (wallet, lease):
        leases.renew(wallet, service.settings, lease, report)
        return views.renewal(wallet, service.settings, lease)


@router.post("/v1/lease/end", status_code=204)
def end_own_lease(service: _Service, token: _LeaseToken, farewell: payloads.Farewell) -> None:
    """A droplet asks to be destroyed."""
    with service.own_lease(token) as (wallet, lease):
        leases.end(wallet, lease, farewell.reason)


@router.get("/healthz")
def health(service: _Service) -> payloads.Health:
    """It fails without the database or the meter. A failing cloud is only reported: a restart would not mend it."""
    service.database.read_clock()
    if service.background.is_stalled():
        raise Refusal(503, "stalled", "This replica's meter has stopped.", "Read its log, and restart it.")
    works = service.background.cloud_works
    return payloads.Health(status="ok", cloud="unknown" if works is None else "ok" if works else "failing")


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def read_metrics(service: _Service) -> Response:
    """For Prometheus."""
    return Response(metrics.render(service.database), media_type=CONTENT_TYPE_LATEST)


def _mine(wallet: Wallet, lease_id: int) -> Lease:
    """Another user's lease is answered for exactly as one that does not exist."""
    if (lease := wallet.find(lease_id)) is None:
        raise Refusal(404, "no_such_lease", "You have no such lease.", "`chisel status` lists yours.")
    return lease
