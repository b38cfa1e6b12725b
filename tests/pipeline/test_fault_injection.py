"""Faults in the middle of a run. benchmarks/faults.py plays every one of them at every stage."""

import os
import random
from pathlib import Path

import pytest

from chisel_agent.protocol import WIDE_BYTES
from support import mishaps
from support.garbling import Conversation
from support.proxy import Proxy

pytestmark = pytest.mark.slow

ATTACHED, AGAIN = "completed on attach", "failed clearly, and ran again"


@pytest.mark.usefixtures("start_sshd")
@pytest.mark.parametrize(
    ("fault", "stage", "ending"),
    [
        ("kill agent", "upload", "completed"),
        ("kill client", "download", ATTACHED),
        ("fill laptop", "download", ATTACHED),
        ("fill target", "program", AGAIN),
    ],
)
def test_nothing_is_lost_repeated_or_half_written(tmp_path, target_env, fault, stage, ending):
    if "fill" in fault and not mishaps.can_mount():
        pytest.skip("needs user namespaces, for a small disk of its own")
    assert mishaps.play(tmp_path.resolve(), target_env, fault, stage, seed=1) == ending


@pytest.mark.usefixtures("start_sshd")
def test_clients_that_sshd_turns_away_come_back_and_see_only_their_own_files(tmp_path, target_env):
    mishaps.crowd(tmp_path.resolve(), target_env, 3, "MaxStartups=1")


@pytest.mark.parametrize(("most_sessions", "channels"), [(10, 4), (2, 2)])
def test_a_wide_transfer_takes_the_channels_it_gets_and_resumes(
    start_sshd, target_env, laptop, most_sessions, channels
):
    sshd = start_sshd(target_env, f"MaxSessions={most_sessions}", "LogLevel=VERBOSE")
    proxy, data = Proxy(sshd.port), random.Random(0).randbytes(WIDE_BYTES + 12345)
    laptop.use_ssh(sshd.client_config("lab", port=proxy.port))
    laptop.write({"data": data})
    proxy.cut_at.update(up=len(data) * 3 // 4, down=len(data) * 3 // 4)
    run = laptop.json("run", "-f", "data", "--pull", "copy", "cp data copy")
    proxy.stop()
    assert Path(run["directory"], "artifacts/copy").read_bytes() == data
    assert all(len(data) < moved < 1.6 * len(data) for moved in proxy.bytes.values())
    log = (sshd.folder / "sshd.log").read_text()
    assert log.count("Accepted publickey") == 3  # one login, and one after each cut
    assert log.count("Starting session") == 2 * channels + 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_to_a_full_disk_says_so_and_is_kept_in_the_log(local):
    with open("/dev/full", "w") as full:
        process = local.start("run", "echo words", stdout=full)
    assert "cut short" in process.communicate()[1]
    assert next(local.project.glob("chisel-results/*/stdout.log")).read_text() == "words\n"


def test_a_garbled_conversation_ends_in_an_error_at_either_end(tmp_path, target_env):
    conversation = Conversation(tmp_path.resolve(), target_env)
    assert {conversation.garble_for_the_client(seed) for seed in range(100)} >= {"ok", "lost", "target_failed"}
    assert "error" in {conversation.garble_for_the_agent(seed) for seed in range(20)}
