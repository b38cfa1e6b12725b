"""The worker process that the MCP server and side-by-side runs share. The functions here run inside it."""

import os
import queue
import signal
import sys
import time
from pathlib import Path

import pytest

from chisel.errors import TargetError
from chisel.pipeline import worker


def report(progress, value):
    print("chisel: not an event", flush=True)
    progress.note("a note")
    progress.warn("a warning")
    progress.output("stdout", b"bytes")
    progress.transfer("Sending", 1, 2)
    return progress.confirm("Go on?", unasked=False), value, value in " ".join(sys.orig_argv)


def fail(progress):
    raise TargetError("It failed.", "Try again.")


def crash(progress):
    os._exit(7)


def wait_for_file(progress, path):
    progress.note("waiting")
    while not Path(path).exists():
        time.sleep(0.01)
    return "finished"


@pytest.fixture
def start(monkeypatch):
    """Starts a worker, and returns it with a function that waits for its next event."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    started = []

    def start(function, *arguments, signal_on_hangup=signal.SIGINT):
        events = queue.SimpleQueue()
        started.append(
            worker.Worker(worker.Task(f"test_worker:{function.__name__}", arguments, signal_on_hangup), events.put)
        )
        return started[-1], lambda: events.get(timeout=60)

    yield start
    for process in started:
        process.hang_up()
        process.wait()


def test_events_arrive_in_order_and_arguments_stay_off_the_command_line(start):
    process, next_event = start(report, "a secret")
    assert [next_event() for _ in range(5)] == [
        worker.Note("a note"),
        worker.Warn("a warning"),
        worker.Output("stdout", b"bytes"),
        worker.Transfer("Sending", 1, 2),
        worker.Question("Go on?", False),
    ]
    process.answer(True)
    assert next_event() == worker.Result((True, "a secret", False))


def test_an_error_is_the_result_and_a_crash_has_its_exit_code(start):
    error = start(fail)[1]().value
    assert (type(error), error.message, error.hint) == (TargetError, "It failed.", "Try again.")
    assert start(crash)[1]() == worker.Crash(7)


@pytest.mark.parametrize("stop", [worker.Worker.interrupt, worker.Worker.hang_up])
def test_an_interrupt_or_a_hang_up_cancels_the_task(start, tmp_path, stop):
    process, next_event = start(wait_for_file, tmp_path / "never")
    assert next_event() == worker.Note("waiting")
    stop(process)
    assert next_event().value.status == "cancelled"


def test_a_task_without_a_hang_up_signal_runs_to_its_end(start, tmp_path):
    process, next_event = start(wait_for_file, tmp_path / "go", signal_on_hangup=None)
    assert next_event() == worker.Note("waiting")
    process.hang_up()
    time.sleep(0.2)  # A signal would have arrived by now.
    (tmp_path / "go").touch()
    assert next_event() == worker.Result("finished")
