"""The web application: what surrounds every route. All failures leave it in one form."""

import time

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import chisel
from chisel_broker import limits, logs, metrics, routes
from chisel_broker.database import FAILURES, reason_of
from chisel_broker.errors import Refusal
from chisel_broker.service import Service

_SEE = "/openapi.json describes the API."
_METHODS = ("GET", "POST", "PATCH", "DELETE")


def build(service: Service) -> FastAPI:
    # No pages of documentation: they would load their scripts from a third party.
    app = FastAPI(title="chisel broker", version=chisel.__version__, docs_url=None, redoc_url=None)
    app.router.redirect_slashes = False
    app.state.service = service
    app.include_router(routes.router)
    app.add_middleware(_Middleware, most_bytes=service.settings.max_body_bytes)
    for kind in (RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _on_bad_request)
    return app


async def _on_bad_request(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        answer = _answer(Refusal(error.status_code, "invalid", f"{error.detail}.", _SEE))
        answer.headers.update(error.headers or {})
        return answer
    assert isinstance(error, RequestValidationError)
    # Without the values, which could be anything: a token, or text that cannot be encoded.
    faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:3]]
    return _answer(Refusal(422, "invalid", f"The request is not valid. {'; '.join(faults)}.", _SEE))


def _answer(refusal: Refusal) -> JSONResponse:
    headers = {"Retry-After": str(refusal.retry_s)} if refusal.retry_s else {}
    headers |= {401: {"WWW-Authenticate": "Bearer"}, 413: {"Connection": "close"}}.get(refusal.http_status, {})
    body = {"error": {"code": refusal.code, "message": refusal.message, "hint": refusal.hint}}
    return JSONResponse(body, refusal.http_status, headers)


class _Middleware:
    """Bounds the body, turns errors into answers, and counts and logs each request."""

    def __init__(self, app: ASGIApp, most_bytes: int) -> None:
        self._app, self._most_bytes = app, most_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, status = time.perf_counter(), 0

        async def watched(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"cache-control", b"no-store")]
            await send(message)

        refusal = await self._attempt(scope, receive, watched)
        if refusal and not status:
            await _answer(refusal)(scope, receive, watched)
        # The route's pattern, never the path or the query: those are the caller's text.
        method = scope["method"] if scope["method"] in _METHODS else "OTHER"
        route, took_s = f"{method} {getattr(scope.get('route'), 'path', 'other')}", time.perf_counter() - began
        metrics.REQUESTS.labels(route, status).inc()
        metrics.LATENCY.labels(route).observe(took_s)
        if status >= 400 or route not in ("GET /healthz", "GET /metrics", "POST /v1/lease/renew"):
            logs.info("request", route=route, status=status, code=refusal and refusal.code, ms=round(took_s * 1000, 1))

    async def _attempt(self, scope: Scope, receive: Receive, send: Send) -> Refusal | None:
        try:
            await self._app(scope, await limits.bounded_body(scope, receive, self._most_bytes), send)
        except Refusal as refusal:
            return refusal
        except FAILURES as error:
            logs.warning("database_failed", doing="request", error=reason_of(error))
            return Refusal(503, "database_unavailable", "The broker cannot use its database.", "Try again soon.", 1)
        except Exception:
            logs.crash("crashed", doing="request")
            return Refusal(500, "crashed", "The broker failed.", "Tell your operator; its log has the details.")
        return None
