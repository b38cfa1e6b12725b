"""Starts a replica: the checks that come first, the socket, the background loop and the web server."""

import contextlib
import os
import signal
import socket
from dataclasses import replace

import uvicorn

from chisel.cloud.http import TokenRefused
from chisel.cloud.providers.digitalocean import credentials
from chisel.cloud.providers.digitalocean.api import Api
from chisel.cloud.token import Token
from chisel.config import CloudSettings
from chisel.errors import TargetError, UsageError
from chisel.model.safe_url import is_loopback
from chisel_broker import app, logs, users
from chisel_broker.database import Database
from chisel_broker.errors import Refusal
from chisel_broker.service import Service
from chisel_broker.settings import Settings

_TOKEN = "CHISEL_DO_TOKEN"
_SCOPES = "docs/broker.md lists the scopes that it needs."


def cloud(settings: Settings) -> Api:
    """Only that one variable: the operator's own config, or another tool's token, may be of another team."""
    if not (value := os.environ.get(_TOKEN, "").strip()):
        raise UsageError(f"{_TOKEN} is not set.", f"Set it to a DigitalOcean token; {_SCOPES}")
    api = Api(credentials.api_url(CloudSettings()), Token(value, _TOKEN), settings.poll_seconds / 6)
    try:
        api.check_may_read()
        api.check_may_delete()  # never make a droplet that could not be deleted
    except TokenRefused as error:
        raise UsageError(error.message, f"Set it to a token that works; {_SCOPES}") from error
    except TargetError as error:
        logs.warning("cloud_failed", doing="start", error=error.message)  # leases must be metered all the same
    return api


def serve(settings: Settings, host: str, port: int) -> None:
    logs.start()
    database, api = Database(settings.db), cloud(settings)
    with _listen(host, port) as listener:
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        is_local_trial = is_loopback(credentials.api_url(CloudSettings()))
        if settings.url is None and is_local_trial:
            settings = replace(settings, url=address)
        elif settings.url is None or (is_loopback(settings.url) and not is_local_trial):
            settings = replace(settings, url=None)
            hint = "Leases are refused until CHISEL_BROKER_URL is an https address that droplets can reach."
            logs.warning("no_public_address", hint=hint)
        service = Service(database, api, settings)
        _check_offer(service)
        service.background.start()
        logs.info("serving", address=address, url=settings.url, database=str(database), broker=database.broker_id)
        # uvicorn raises the signal again when it has stopped, which would cut a create short.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                web_server(service).run([listener])
        finally:
            service.background.stop()
            logs.info("stopped")


def _check_offer(service: Service) -> None:
    """The cloud may have closed a region since yesterday, and live droplets need their broker all the same."""
    try:
        service.catalogue.check_settings()
    except UsageError as error:
        if not (isinstance(error, Refusal) or any(user["droplets"] for user in users.listing(service.database))):
            raise
        logs.warning("settings_unconfirmed", error=error.message)


def web_server(service: Service) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            app.build(service),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=10,
        )
    )


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise UsageError(f"Cannot listen on {host}:{port}: {reason}.", "Choose another --port or --host.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
