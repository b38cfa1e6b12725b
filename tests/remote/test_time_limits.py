"""No wait for an agent or a lock is without end, and a damaged cache is no cache."""

import errno
import json
import os
import sys
from dataclasses import asdict

import pytest

from chisel import disk
from chisel.analysis import peaks
from chisel.errors import InputError, LinkDropped
from chisel.model.progress import Progress
from chisel.model.target import Target
from chisel.profilers.formats import vendor_tool
from chisel.remote.link import connection, session
from chisel.remote.link.bootstrap import Hello, agent_hash
from chisel.remote.link.pipe import Child, ProcessPipe
from chisel_agent import protocol
from support import wait_until

GREETING = f"\n{agent_hash()} ready\n".encode()


@pytest.fixture
def agent():
    """Makes the pipe to an agent that says this, and then sleeps without reading."""
    children = []

    def start(said, sleep_s=600):
        children.append(
            Child([sys.executable, "-Sc", f"import os, time; os.write(1, {said!r}); time.sleep({sleep_s})"])
        )
        return ProcessPipe(children[-1], lambda code, complaint: LinkDropped("It ended.", "Try again."))

    yield start
    for child in children:
        child.kill()


def test_a_link_that_has_ended_says_so_every_time(agent):
    link = connection.Connection(Target("lab"), agent(GREETING, sleep_s=0), Hello("x"))
    for call in (link.receive, lambda: link.send("ack"), link.receive, lambda: link.send("ping")):
        with pytest.raises(LinkDropped, match="It ended"):
            call()


@pytest.mark.parametrize("said", [b"", GREETING])
def test_an_agent_that_neither_answers_nor_reads_is_given_up(agent, monkeypatch, said):
    monkeypatch.setattr(connection, "SILENCE_S", 0.3)
    for call in (lambda link: link.receive(0.3), lambda link: link.send("blob", os.urandom(1 << 20))):
        with pytest.raises(LinkDropped, match="lab stopped answering"):
            call(connection.Connection(Target("lab"), agent(said), Hello("x")))


def test_an_agent_that_always_falls_silent_at_the_same_place_is_not_retried_for_ever(agent, monkeypatch):
    monkeypatch.setenv("CHISEL_RECONNECT_S", "1")
    monkeypatch.setattr(session, "open_pipe", lambda *_: agent(GREETING + protocol.encode({"type": "pong"})))
    with session.Remote(Target("lab"), Progress()) as target, pytest.raises(LinkDropped, match="stopped answering"):
        target._has_agent = True
        target.persist(lambda: (target.receive(), target.receive(0.7)))


def test_a_vendors_tool_that_hangs_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(vendor_tool, "_LEAST_WAIT_S", 0.1)
    (tmp_path / "report").touch()
    with pytest.raises(InputError, match="has not read"):
        vendor_tool.export([sys.executable, "-c", "import time; time.sleep(600)"], tmp_path / "report", "Export it.")


def test_a_lock_is_awaited_only_while_its_holder_shows_life(tmp_path, monkeypatch):
    path = tmp_path / "lock"
    monkeypatch.setattr(disk, "_keep_fresh", lambda *_: None)  # as in a suspended process
    monkeypatch.setattr(disk, "_HEARTBEAT_S", 0.01)
    with disk.wait_for_lock(path), pytest.raises(disk.LockStuck, match="suspended"):
        os.utime(path, (0, 0))
        with disk.wait_for_lock(path):
            pass


def test_a_living_holder_keeps_its_lock_fresh_and_one_of_format_1_is_never_stale(tmp_path, monkeypatch):
    path = tmp_path / "lock"
    monkeypatch.setattr(disk, "_HEARTBEAT_S", 0.01)
    with disk.wait_for_lock(path):
        os.utime(path, (0, 0))
        assert wait_until(lambda: not disk._is_stale(path))
    os.utime(path, (0, 0))
    assert not disk._is_stale(path)


def test_where_locks_are_refused_one_holder_still_keeps_out_the_next(tmp_path, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.ENOLCK, "No locks available")

    def is_free(**options):
        with disk.try_lock(path, **options) as free:
            return free

    path = tmp_path / "lock"
    monkeypatch.setattr(disk, "_lock", refuse)
    with disk.wait_for_lock(path):
        assert not is_free()
    assert (is_free(), is_free(strict=True)) == (True, False)
    path.write_bytes(b"\0")
    os.utime(path, (0, 0))  # its holder was killed
    assert is_free()


@pytest.mark.parametrize("content", [b"[1]", b"", b"null\n0", b'{"a": 2}\n1444654255', b"[" * 100_000, b"\xff\n\xff"])
def test_a_cache_file_that_chisel_did_not_write_is_passed_over(content):
    disk.remember("guess", {"a": 1})
    assert disk.recall("guess") == {"a": 1}
    (disk.cache_dir() / "guess.json").write_bytes(content)
    assert disk.recall("guess") is None


def test_ceilings_that_format_1_measured_are_kept_unless_damaged():
    measured = peaks.Peaks("Odd GPU", 1e12, {"fp32": 2e13}, "measured", True)
    peaks.remember(measured)
    (path,) = disk.cache_dir().glob("ceilings-*.json")
    path.write_text(json.dumps(asdict(measured)))
    assert peaks.recall("Odd GPU") == measured
    for damaged in ([1], {**asdict(measured), "bytes_per_s": None}, {**asdict(measured), "flops_per_s": [1]}):
        path.write_text(json.dumps(damaged))
        assert peaks.recall("Odd GPU") is None
