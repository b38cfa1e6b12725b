"""Started by sudo: runs one step with the job's own variables, then hands its files back.

The first line of standard input describes the step, and the end of standard input stops it.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import sys

sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

from chisel_agent import processes


def main() -> int:
    request = json.loads(sys.stdin.buffer.readline())
    processes.adopt_orphans()
    child = subprocess.Popen(
        request["argv"], cwd=request["cwd"], env=request["env"], stdin=subprocess.DEVNULL, start_new_session=True
    )
    while child.poll() is None:
        if select.select([0], [], [], 0.05)[0]:
            processes.send(signal.SIGINT, child.pid, processes.descendants(os.getpid()))
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(5)
            break
    processes.send(signal.SIGKILL, child.pid, processes.descendants(os.getpid()))
    code = child.wait()
    give_back(request["give_back"], int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"]))
    return code if code >= 0 else 128 - code


def give_back(top: str, uid: int, gid: int) -> None:
    """Give the user what root wrote in chisel's folder. Links are not followed."""
    for _, folders, files, parent in os.fwalk(top):
        for name in folders + files:
            with contextlib.suppress(OSError):
                info = os.stat(name, dir_fd=parent, follow_symlinks=False)
                # A second hard link may be a system file's.
                if info.st_uid == 0 and (name in folders or info.st_nlink == 1):
                    os.chown(name, uid, gid, dir_fd=parent, follow_symlinks=False)


if __name__ == "__main__":
    sys.exit(main())
