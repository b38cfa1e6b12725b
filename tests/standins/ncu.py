import os
import signal
import sys
import time
from pathlib import Path

from common import FAULT, RECORDINGS, flags_of, log_call, parse, start

if sys.argv[1:] == ["--version"]:
    print(f"Version {os.environ.get('STANDIN_VERSION', '2025.3.1.0')} (build 1) (public-release)")
    sys.exit()
if sys.argv[1:] == ["--help"]:
    print(flags_of("ncu"))
    sys.exit()
log_call()
flags, program = parse(flags_of("ncu"), sys.argv[1:], repeatable=("--section", "--metrics"), prefix="==ERROR== ")
if "--import" in flags:
    page = Path(Path(flags["--import"]).read_text().removeprefix("NVR\0"))
    if flags["--page"] == "source":
        page = page.with_suffix({"sass": ".sass.csv", "cuda,sass": ".source.csv"}[flags["--print-source"]])
    sys.stdout.write(page.read_text() if page.exists() else "==WARNING== No source metrics were collected.\n")
    sys.exit()

report = Path(flags["--export"].replace("%%", "%") + (".ncu-repz" if FAULT == "compressed" else ".ncu-rep"))
recording = "NVR\0" + os.environ.get("STANDIN_RECORDING", str(RECORDINGS / "matmul.csv"))
if FAULT == "hang":
    report.write_text(recording)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    Path(os.environ["STANDIN_LOG"]).with_name("hung").write_text(f"{os.getpid()} {start(['sleep', '600']).pid}")
    time.sleep(600)
child = start(program)
if "--filter-mode" in flags and not FAULT:
    report.write_text(recording)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    time.sleep(0.3)
    print('==PROF== Profiling "kernel": 0%....50%....100% - 13 passes', flush=True)
code = child.wait()
if FAULT == "permission":
    print("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission to access NVIDIA GPU Performance Counters")
    sys.exit(1)
if FAULT == "no_kernels":
    print("==WARNING== No kernels were profiled.")
elif not report.exists():
    report.write_text(recording)
    print(f"==PROF== Report: {report}")
if code:
    print(f"==ERROR== The application returned an error code ({code}).")
sys.exit(code)
