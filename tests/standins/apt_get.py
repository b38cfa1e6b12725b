"""apt-get and apt-cache: offers STANDIN_PACKAGES, and installs the stand-ins that a package stands for."""

import os
import sys
import time
from pathlib import Path

from common import FAULT, log_call

BIN = Path(os.environ["STANDIN_BIN"])
OFFERED = os.environ["STANDIN_PACKAGES"].split()
BRINGS = {
    "cuda-nsight-systems": "nsys",
    "cuda-nsight-compute": "ncu",
    "cuda-compiler": "nvcc",
    "amdrocm-profiler-base": "rocprofv3",
}

if sys.argv[1:] == ["pkgnames"]:
    print("\n".join(OFFERED))
    sys.exit()
log_call()
if FAULT == "slow":
    time.sleep(600)
if FAULT == "waits_for_the_upload":
    while not any(BIN.parent.glob("root/.cache/chisel/**/k.cu")):
        time.sleep(0.05)
if FAULT == "locked_once" and not (BIN / "was_locked").exists():
    (BIN / "was_locked").touch()
    print("E: Could not get lock /var/lib/dpkg/lock-frontend. It is held by process 981 (unattended-upgr)")
    sys.exit(100)
words = [word for word in sys.argv[1:] if not word.startswith("-")]
for package in words[1:] if words[0] == "install" else []:
    if package not in OFFERED or FAULT == "offline":
        print(f"E: Unable to fetch {package}")
        sys.exit(100)
    for prefix, tool in BRINGS.items():
        if package.startswith(prefix):
            (BIN / "later" / tool).rename(BIN / tool)
    if package.startswith("amdrocm-runtime-dev"):
        (BIN.parent / "include/hip").mkdir(parents=True)
        (BIN.parent / "include/hip/hip_runtime.h").touch()
if FAULT == "half_configured" and words[0] == "install":
    print("Errors were encountered while processing:\n another-package")
    sys.exit(100)
