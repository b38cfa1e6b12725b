"""Clears the environment and resets PATH, as the real one does. It grants no rights."""

import os
import sys

from common import FAULT, log_call

log_call()
if sys.argv[1:3] != ["-n", "--"] or FAULT == "password":
    sys.exit("sudo: a password is required")
os.execve(sys.argv[3], sys.argv[3:], {"PATH": "/nowhere", "SUDO_UID": str(os.getuid()), "SUDO_GID": str(os.getgid())})
