"""An interrupt must reach the code that destroys a booting droplet, wherever it lands."""

import subprocess
import sys

import pytest

PROGRAM = """
import signal, sys, time
from chisel.cloud.keep_awake import signals_as_interrupts

class Interrupted:
    def __del__(self):
        signal.raise_signal(signal.Signals[sys.argv[1]])

class Faulty:
    def __del__(self):
        raise ValueError("another fault")

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with signals_as_interrupts():
        Faulty()
        Interrupted()
        for _ in range(1000):
            time.sleep(0.01)
except KeyboardInterrupt:
    print("interrupted", sys.unraisablehook is sys.__unraisablehook__)
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_that_lands_in_a_finalizer_is_not_lost(name):
    ran = subprocess.run([sys.executable, "-c", PROGRAM, name], capture_output=True, text=True, check=True)
    assert ran.stdout == "interrupted True\n"
    assert "another fault" in ran.stderr and "KeyboardInterrupt" not in ran.stderr
