"""Limits on what one caller may send."""

import asyncio
import math
import threading
import time

from starlette.types import Message, Receive, Scope

from chisel_broker.errors import Refusal

_BURST_S = 12  # a caller may use so many seconds' worth at once
_SMALLEST_BURST = 5
_BODY_PATIENCE_S = 10


class RateLimit:
    """For each known token, in this replica. An unknown one takes no memory."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute, self._interval_s = per_minute, 60 / per_minute
        self._credit_s = max(_BURST_S, _SMALLEST_BURST * self._interval_s) - self._interval_s
        self._paid_until: dict[str, float] = {}
        self._prune_at = 0.0
        self._lock = threading.Lock()

    def check(self, key: str) -> None:
        """It needs no database, so a flood is refused at next to no cost."""
        wait_s = self._paid_until.get(key, 0.0) - self._credit_s - time.monotonic()
        if wait_s > 0:
            message = f"You have sent more than the {self._per_minute} requests a minute that this broker allows."
            raise Refusal(429, "rate_limited", message, f"Wait {math.ceil(wait_s)} s.", math.ceil(wait_s))

    def spend(self, key: str) -> None:
        with self._lock:
            self.check(key)
            now = time.monotonic()
            if now > self._prune_at:
                self._paid_until = {known: until for known, until in self._paid_until.items() if until > now}
                self._prune_at = now + 60
            self._paid_until[key] = max(now, self._paid_until.get(key, 0.0)) + self._interval_s


async def bounded_body(scope: Scope, receive: Receive, most_bytes: int) -> Receive:
    """Reads the body, and returns a way to read it again. One that says it is too large is not read at all."""
    too_large = Refusal(413, "too_large", f"The request's body is over {most_bytes:,} bytes.", "Send less.")
    stated = dict(scope["headers"]).get(b"content-length", b"0")
    if len(stated) > 18 or (stated.isdigit() and int(stated) > most_bytes):
        raise too_large
    body, has_more = b"", True
    try:
        async with asyncio.timeout(_BODY_PATIENCE_S):
            while has_more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise Refusal(400, "invalid", "The request was cut short.", "Send it again.")
                body, has_more = body + message.get("body", b""), message.get("more_body", False)
                if len(body) > most_bytes:
                    raise too_large
    except TimeoutError:
        raise Refusal(408, "too_slow", "The request's body did not arrive in time.", "Send it again.") from None
    waiting: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return waiting.pop() if waiting else await receive()

    return again
