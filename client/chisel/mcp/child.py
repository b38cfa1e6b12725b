"""The process of one call: `python -m chisel`, tied to the server by standard input.

Its orders arrive there as one line, which keeps the values of variables out of the list of processes. The end of
that pipe is a Ctrl-C, so a job is stopped and a boot undone even if the server was killed.
"""

import json
import os
import runpy
import signal
import sys
import threading


def _interrupt_at_the_end_of(pipe: int) -> None:
    os.read(pipe, 1)
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)  # which also ends a blocking call


def main() -> None:
    orders, pipe = json.loads(sys.stdin.buffer.readline()), os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a client may have started us with it ignored
    if orders["stoppable"]:
        threading.Thread(target=_interrupt_at_the_end_of, args=(pipe,), daemon=True).start()
    sys.argv[1:] = orders["arguments"]
    runpy.run_module("chisel", run_name="__main__")


if __name__ == "__main__":
    main()
