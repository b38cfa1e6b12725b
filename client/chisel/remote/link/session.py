"""A target over time: reconnects when the link drops, and remembers what it learned there."""

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Self, TypeVar

from chisel import config, disk
from chisel.errors import LinkDropped, TargetError, Unreachable
from chisel.model.codec import Json
from chisel.model.progress import Progress
from chisel.model.target import Target
from chisel.remote.link import bootstrap
from chisel.remote.link.connection import SILENCE_S, AgentMissing, Connection, Silent, open_pipe
from chisel.remote.link.ssh_errors import TooManySessions
from chisel_agent.protocol import Message

_Result = TypeVar("_Result")
_MORE_LANES = 3  # each SSH channel has a window of 2 MB, which is 25 MB/s at 80 ms
_MOST_CROWDED_ATTEMPTS = 6
_ATTEMPTS_BETWEEN_LOOKS = 3
_MOST_SILENCES = 5  # in a row; the agent may hang at the same place each time


class Remote:
    def __init__(self, target: Target, progress: Progress, python: str | None = None, *, patient: bool = True) -> None:
        """One that is not `patient` gives up at the first drop."""
        self.target, self.progress = target, progress
        self.search = target.search(python)
        self.key = disk.key_of(asdict(target), os.environ.get("CHISEL_SSH_CONFIG"))
        self._facts_name = "facts-" + disk.key_of(self.key, self.search, bootstrap.agent_hash())
        self.facts: Json | None = disk.recall(self._facts_name)  # a guess, until the agent accepts its stamp
        self.facts_are_fresh = False
        self._has_agent = self.facts is not None
        self._connection: Connection | None = None
        self.was_reached = False
        self.is_gone: Callable[[], bool] = lambda: False  # asked during an outage; a cloud's API can tell
        self._up_since: float | None = None
        self._patience_s = config.seconds_from("CHISEL_RECONNECT_S", 120) if patient else 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.disconnect(abort=error is not None)

    def connect(self, workspace: str | None = None) -> Connection:
        """With the `workspace` of a run that is about to be sent, the agent checks that ahead of time."""
        if self._connection is None:
            interactive = all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))
            hello = bootstrap.Hello(self.target.remote_dir, workspace, with_agent=not self._has_agent)
            self._connection = Connection(self.target, open_pipe(self.target, hello, interactive), hello)
        return self._connection

    def disconnect(self, *, abort: bool = True) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close(abort=abort)

    def send(self, kind: str, body: bytes = b"", **fields: object) -> None:
        self.connect().send(kind, body, **fields)

    def tell(self, kind: str, **fields: object) -> None:
        """Send a message that has no answer, and may be lost. It is not worth a new login."""
        try:
            if self._connection:
                self._connection.send(kind, b"", **fields)
        except TargetError:
            self.disconnect()

    def receive(self, patience_s: float = SILENCE_S) -> tuple[Message, bytes]:
        message, body = self.connect().receive(patience_s)
        self._has_agent = self.was_reached = True
        self._up_since = self._up_since or time.monotonic()
        if message["type"] == "facts":
            self.facts, self.facts_are_fresh = message["facts"], True
            disk.remember(self._facts_name, self.facts)
        return message, body

    def expect(self, message: Message, *kinds: str) -> Message:
        if message["type"] not in kinds:
            hint = "Run the command again, and remove chisel's folder there if it was edited."
            raise TargetError(f"{self.target.name} sent {message['type']!r} where {kinds[0]!r} was due.", hint)
        return message

    @contextlib.contextmanager
    def lanes(self, *, wide: bool) -> Iterator[list[Connection]]:
        """Yields the connection, and more of them for a large transfer. On exit, it waits until the others are done."""
        main = self.connect()
        with contextlib.ExitStack() as stack:
            more = [stack.enter_context(lane) for _ in range(_MORE_LANES * wide) if (lane := main.another())]
            for step in (_ping, self._await_pong):
                more = [lane for lane in more if _works(step, lane)]  # a server may allow only so many
            yield [main, *more]
            for step, lane in itertools.product((_ping, self._await_pong), more):
                step(lane)

    def _await_pong(self, lane: Connection) -> None:
        self.expect(lane.receive()[0], "pong")

    def probe(self, *, refresh: bool = False) -> Json:
        def ask() -> Json:
            self.send("probe", search=self.search, refresh=refresh)
            facts: Json = self.expect(self.receive()[0], "facts")["facts"]
            return facts

        self.progress.note(f"Looking at {self.target.name}")
        return self.persist(ask)

    def persist(self, conversation: Callable[[], _Result]) -> _Result:
        """Repeat a conversation, which must be safe to repeat, until a connection lasts through it."""
        down_since, attempts, silences = None, 0, 0
        while True:
            try:
                return conversation()
            except AgentMissing:
                self.disconnect()
                if not self._has_agent:
                    raise
                self._has_agent = False
            except LinkDropped as error:
                self.disconnect()
                silences = silences + 1 if isinstance(error, Silent) else 0
                if silences == _MOST_SILENCES:
                    raise
                now = time.monotonic()
                # If the connection held for a while, this counts as a new outage. A flapping connection does not.
                if down_since is None or now - (self._up_since or now) > min(5.0, self._patience_s / 2):
                    down_since, attempts = now, 0
                attempts, self._up_since = attempts + 1, None
                if not self.was_reached:
                    if isinstance(error, TooManySessions) and self._patience_s and attempts < _MOST_CROWDED_ATTEMPTS:
                        time.sleep(0.1 * 2**attempts * (0.5 + os.urandom(1)[0] / 256))  # apart from the others
                        continue
                    # Never reached: one more try covers a shared connection that died while idle.
                    if attempts > 1 or not error.was_connected:
                        raise
                    continue
                if time.monotonic() - down_since >= self._patience_s:
                    raise
                if attempts % _ATTEMPTS_BETWEEN_LOOKS == 0 and self.is_gone():
                    message = f"{self.target.name} was deleted while chisel could not reach it."
                    raise Unreachable(message, "Run the command again for a new one.") from error
                if attempts == 1:
                    self.progress.note(f"Lost the connection to {self.target.name}; reconnecting")
                time.sleep(min(5.0, 0.1 * 2 ** min(attempts, 6), self._patience_s))


def _ping(lane: Connection) -> None:
    lane.send("ping")


def _works(step: Callable[[Connection], None], lane: Connection) -> bool:
    try:
        step(lane)
    except TargetError:
        return False
    return True
