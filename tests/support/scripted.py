"""A proposer that is no model: it prints the file that a test has written for each variant."""

import shlex
import sys

from support import write

_PROGRAM = "import os, sys; sys.stdin.read(); sys.stdout.write(open(os.path.join(sys.argv[1], os.environ['CHISEL_VARIANT'])).read())"


def proposer(folder, replies):
    write(folder, {f"v{number}": reply for number, reply in enumerate(replies, 1)})
    return shlex.join([sys.executable, "-c", _PROGRAM, str(folder)])
