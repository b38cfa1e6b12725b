"""The real ssh with a tap on it. Before it passes a frame on, it asks the test what to do: see support/wiretap.py.

Its arguments are the test's port, and then the real command.
"""

import base64
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "remote_agent"))

from chisel_agent import protocol

port, *command = sys.argv[1:]
hello = json.loads(base64.b64decode(re.search(r"(\S+) chisel-agent;", command[-1])[1]))
ssh = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
one_at_a_time = threading.Lock()


def write(sink, data):
    sink.write(data)
    sink.flush()


def relay(direction, source, sink):
    while True:
        message, body = protocol.decode(source.read)
        with one_at_a_time, socket.create_connection(("127.0.0.1", int(port))) as test:
            test.sendall(json.dumps([direction, message["type"], list(message)]).encode() + b"\n")
            verdict = test.makefile().readline().strip()
        if verdict != "cut before":
            write(sink, protocol.encode({"type": "nonsense"} if verdict == "garble" else message, body))
        if verdict.startswith("cut"):
            ssh.kill()
            os._exit(255)


def send():
    # Not sys.stdin, whose lock this thread would hold when the program ends.
    with contextlib.suppress(EOFError, OSError), open(0, "rb") as source, ssh.stdin:
        write(ssh.stdin, source.read(hello["size"]))
        relay("sending", source, ssh.stdin)


threading.Thread(target=send, daemon=True).start()
with contextlib.suppress(EOFError, OSError):
    while line := ssh.stdout.readline():
        write(sys.stdout.buffer, line)
        if line.startswith(hello["hash"].encode()):
            relay("receiving", ssh.stdout, sys.stdout.buffer)
os._exit(ssh.wait() % 256)
