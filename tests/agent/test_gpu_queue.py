"""The order in which waiting jobs get a machine's GPUs."""

import os
import sys

import pytest

if sys.platform == "win32":
    pytest.skip("a target needs Linux or macOS", allow_module_level=True)

from chisel_agent import disk, gpus

BOTH = [gpus.Visible(str(number), {"uuid": f"GPU-{number}"}) for number in range(2)]
FIRST, SECOND = BOTH[:1], BOTH[1:]


def test_the_earliest_submission_goes_first_whenever_it_began_to_wait(tmp_path):
    late, early = (gpus.QueueEntry(str(tmp_path), submitted_ns, FIRST) for submitted_ns in (10, 9))
    assert (late.try_to_take(1, FIRST), early.try_to_take(1, FIRST)) == (None, FIRST)


def test_a_job_that_waits_for_all_is_not_overtaken(tmp_path):
    running = disk.try_lock(str(tmp_path / gpus.lock_name(BOTH[0].gpu)))
    large, small = (gpus.QueueEntry(str(tmp_path), submitted_ns, BOTH) for submitted_ns in (1, 2))
    assert (large.try_to_take(2, BOTH), small.try_to_take(1, BOTH)) == (None, None)
    os.close(running)
    assert large.try_to_take(2, BOTH) == BOTH


def test_a_gpu_that_no_earlier_job_wants_is_free_to_take(tmp_path):
    gpus.QueueEntry(str(tmp_path), 1, FIRST)
    assert gpus.QueueEntry(str(tmp_path), 2, BOTH).try_to_take(1, BOTH) == SECOND


@pytest.mark.parametrize("end", [gpus.QueueEntry.close, lambda entry: os.close(entry._lock)], ids=["left", "killed"])
def test_a_waiter_that_is_gone_holds_nobody_up(tmp_path, end):
    early, late = (gpus.QueueEntry(str(tmp_path), submitted_ns, FIRST) for submitted_ns in (1, 2))
    end(early)
    assert late.try_to_take(1, FIRST) == FIRST
    late.close()
    assert os.listdir(tmp_path / "queue") == []
