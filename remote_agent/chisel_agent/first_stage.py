"""Runs from the SSH command line: installs the agent if any file of it is absent, then starts it.

It must at least parse under any Python, so that an old one can step aside for the next.
"""

import sys

if sys.version_info[:2] < (3, 8):
    sys.exit(97)

import binascii
import json
import os

# Not from standard input, which sshd opens a round trip later. The agent gets ready meanwhile.
hello = json.loads(binascii.a2b_base64(sys.argv[2]))
payload = sys.stdin.buffer.read(hello["size"])
if len(payload) < hello["size"]:
    sys.exit(0)  # the client left
root = os.path.abspath(os.path.join(os.path.expanduser("~"), os.path.expanduser(hello["root"])))
home = os.path.join(root, "agents", hello["hash"])


def is_whole():
    # type: () -> bool
    """A scratch cleaner removes old files, and leaves their folders."""
    names = [name for _, _, names in os.walk(home) for name in names]
    return bool(sum(name.endswith(tuple(hello["suffixes"].split())) for name in names) >= hello["files"])


def install():
    # type: () -> None
    """Each file appears whole, so other clients may be installing or running the same agent."""
    import zlib

    os.makedirs(root, 0o700, True)
    draft = os.path.join(home, os.urandom(12).hex())
    try:
        for name, text in json.loads(zlib.decompress(payload)).items():
            os.makedirs(os.path.dirname(os.path.join(home, name)), 0o700, True)
            with open(draft, "wb") as file:
                file.write(text.encode())
            os.replace(draft, os.path.join(home, name))
    finally:
        if os.path.exists(draft):
            os.unlink(draft)


state = "ready"
try:
    if not is_whole():
        if payload:
            install()
        else:
            state = "missing"
except OSError as error:
    state = "failed " + str(error)
os.write(1, ("\n" + hello["hash"] + " " + state + "\n").encode())
if state == "ready":
    sys.path.insert(0, home)
    from chisel_agent.server import serve

    serve(root, hello["workspace"])
