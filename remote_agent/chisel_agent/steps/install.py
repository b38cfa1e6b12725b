"""A step's program, for droplets only: installs what a run needs and the image lacks, with apt.

Its arguments are the needs, and what it prints is shown as progress. Packages are matched to the CUDA or ROCm that
the image has, since another version could bring a driver with it.
"""

from __future__ import annotations

import glob
import os
import re
import subprocess
import sys
import time

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

from chisel_agent.tools import TOOLS

# For each need, the sets of packages that meet it, best first.
_PACKAGES = {
    **{name: tool.apt_packages for name, tool in TOOLS.items()},
    "hip-headers": ("amdrocm-runtime-dev{rocm}", "hip-dev"),
    "python-headers": ("python3-dev gcc",),
    "pip": ("python3-pip python3-venv", "python3-pip"),
}
_LOCKED = re.compile(rb"Could not get lock|Unable to (acquire|lock)|is another process using it|dpkg.* lock")
_LOCK_PATIENCE_S = 900


def main() -> None:
    os.environ.update(DEBIAN_FRONTEND="noninteractive", NEEDRESTART_SUSPEND="1", LC_ALL="C")
    apt("update")  # one broken source fails it, while the others are updated
    offered = set(output("apt-cache", "pkgnames").split())
    versions = {"cuda": cuda_version(offered), "rocm": rocm_version()}
    packages = []
    for need in sys.argv[1:]:
        choices = [choice.format(**versions).split() for choice in _PACKAGES[need]]
        chosen = next((choice for choice in choices if offered.issuperset(choice)), None)
        if chosen is None:
            sys.exit(f"error: apt offers no {need} here; tried {', '.join(choice[0] for choice in choices)}")
        packages += chosen
    code = apt("install", "--yes", "--no-install-recommends", "--no-remove", *dict.fromkeys(packages))
    # apt also fails when some other package is half configured, although it has installed ours.
    sys.exit(code if code and not all(map(is_installed, packages)) else 0)


def is_installed(package: str) -> bool:
    return output("dpkg-query", "--show", "--showformat=${db:Status-Status}", package) == "installed"


def apt(*arguments: str) -> int:
    """On a new droplet, unattended upgrades often hold the lock."""
    began, pause_s, is_repaired = time.monotonic(), 0.5, False
    while True:
        done = subprocess.run(["apt-get", "-q", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if done.returncode and b"dpkg was interrupted" in done.stdout and not is_repaired:
            is_repaired = True
            subprocess.run(["dpkg", "--configure", "--pending"], stdin=subprocess.DEVNULL)
            continue
        if not (done.returncode and _LOCKED.search(done.stdout)) or time.monotonic() - began > _LOCK_PATIENCE_S:
            sys.stdout.buffer.write(b"".join(done.stdout.splitlines(True)[-5:]) if done.returncode else b"")
            sys.stdout.flush()
            return done.returncode
        if pause_s == 0.5:
            print("Waiting for another program to let go of apt", flush=True)
        time.sleep(pause_s)
        pause_s = min(10.0, pause_s * 2)


def cuda_version(offered: set[str]) -> str:
    """As in package names: the installed toolkit's, or else the newest that the driver can run."""
    toolkit = os.path.realpath(os.environ.get("CHISEL_SYSROOT", "") + "/usr/local/cuda")
    if installed := re.search(r"cuda-(\d+)\.(\d+)$", toolkit):
        return "-".join(installed.groups())
    driver = re.search(r"CUDA (?:UMD )?Version: *(\d+)\.(\d+)", output("nvidia-smi"))
    matches = (re.fullmatch(r"cuda-compiler-(\d+)-(\d+)", name) for name in offered)
    versions = [tuple(map(int, match.groups())) for match in matches if match]
    usable = [version for version in versions if driver and version <= tuple(map(int, driver.groups()))]
    return "-".join(map(str, max(usable, default=())))


def rocm_version() -> str:
    folders = glob.glob(os.environ.get("CHISEL_SYSROOT", "") + "/opt/rocm/core-*.*")
    versions = [tuple(map(int, re.findall(r"\d+", os.path.basename(folder)))) for folder in folders]
    return ".".join(map(str, max(versions, default=())))


def output(*argv: str) -> str:
    try:
        return subprocess.run(argv, stdout=subprocess.PIPE, text=True, errors="replace").stdout
    except OSError:
        return ""


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
