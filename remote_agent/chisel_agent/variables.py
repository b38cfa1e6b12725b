"""The environment variables that a job's steps run with."""

from __future__ import annotations

import glob
import json
import os
import re
import shlex
import sys

from chisel_agent import tool_paths
from chisel_agent.jobs import Job
from chisel_agent.protocol import JobSpec, Message, Step

# Credentials that are chisel's own. A `local` target would otherwise inherit them.
_WITHHELD = re.compile(r"CHISEL_\w*TOKEN|DIGITALOCEAN_\w*TOKEN|ANTHROPIC_(API_KEY|AUTH_TOKEN)")
_SECRET = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)($|_)", re.I)
# Kept in chisel's folder, where they last between runs and leave the rest of the machine alone.
_CACHES = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TORCH_EXTENSIONS_DIR": "torch-extensions",
    "CUPY_CACHE_DIR": "cupy",
    "CUTE_DSL_CACHE_DIR": "cute",
    "CUDA_CACHE_PATH": "cuda",
    "UV_CACHE_DIR": "uv",
}
_LONGEST_TMPDIR = 72  # Python's multiprocessing adds 32 characters for a socket
_REPORT = "import json,os,sys; open(sys.argv[1],'w').write(json.dumps(dict(os.environ)))"


def _inherited() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _WITHHELD.fullmatch(name)}


def of_login(spec: JobSpec) -> dict[str, str]:
    """For a launcher, which gets none of the job's own variables."""
    path = [*map(os.path.expanduser, spec["path"]), os.environ.get("PATH", os.defpath)]
    return {**_inherited(), "PATH": os.pathsep.join(path)}


def for_job(job: Job, spec: JobSpec, facts: Message) -> dict[str, str]:
    env = {name: os.path.join(job.root, "caches", folder) for name, folder in _CACHES.items()}
    # The second lets a sanitised program start although stdbuf's library is loaded before its own.
    env.update(PYTHONUNBUFFERED="1", ASAN_OPTIONS="verify_asan_link_order=0")
    env["CUTE_DSL_LINEINFO"] = "1"  # as nvcc gets -lineinfo
    # From ROCm 7.14 on, the packages register no library path, so what hipcc builds would not start.
    if libraries := sorted(glob.glob(os.environ.get("CHISEL_SYSROOT", "") + "/opt/rocm/core-*/lib")):
        env["HIPCC_LINK_FLAGS_APPEND"] = f"-Wl,-rpath,{libraries[-1]}"
    env.update(_inherited())
    if len(job.tmp) <= _LONGEST_TMPDIR:
        env["TMPDIR"] = job.tmp
    login = env.get("PATH", os.defpath).split(os.pathsep)
    python = [os.path.dirname(spec["python"])] if spec["python"] else []
    path = [*map(os.path.expanduser, spec["path"]), *(folder for folder in python if folder not in login), *login]
    env["PATH"] = os.pathsep.join(dict.fromkeys(path + facts["tool_folders"]))
    env.update(spec["env"], CHISEL_JOB=job.id)  # tells a droplet's watchdog that this is nobody's shell
    return _with_python(env, job, spec["python"])


def init_step(step: Step, job: Job, env: dict[str, str]) -> Step:
    """Wrap `[shell, script]` so that it reports the variables that the script leaves behind."""
    shell, script = step["argv"]
    report = shlex.join([sys.executable, "-I", "-S", "-c", _REPORT, job.path("report.pipe")])
    # A login shell defines `module` and `conda`, but may also reset PATH.
    lines = [f"export PATH={shlex.quote(env['PATH'])}:$PATH", script, 'chisel_status=$?; [ "$chisel_status" = 0 ]']
    if os.path.basename(shell) == "bash":
        # Stop at a failing line of the script itself. `set -e` would also trip inside the files that it sources.
        lines.insert(1, """trap 'chisel_status=$?; [ -n "${BASH_SOURCE-}" ] || exit $chisel_status' ERR""")
    wrapped = step.copy()
    wrapped["argv"] = [shell, "-lc", "\n".join(lines) + f' || exit "$chisel_status"\nexec {report}']
    return wrapped


def after_init(report: bytes, job: Job, spec: JobSpec, before: dict[str, str]) -> dict[str, str]:
    if not report:
        return before  # the script called `exit 0`
    env = {name: value for name, value in json.loads(report).items() if name not in ("PWD", "OLDPWD", "_")}
    env.update(spec["env"])
    return _with_python(env, job, spec["python"]) if spec["pin_python"] else env


def secret_names(env: dict[str, str]) -> list[str]:
    return sorted(name for name, value in env.items() if value and _SECRET.search(name))


def _with_python(env: dict[str, str], job: Job, python: str | None) -> dict[str, str]:
    """Make `python` and `python3` start this interpreter."""
    if python is None:
        return env
    path = env.get("PATH", "")
    if all(
        tool_paths.same_python(tool_paths.which(name, path.split(os.pathsep)), python) for name in ("python", "python3")
    ):
        return env
    folder = job.path("bin")
    os.makedirs(folder, exist_ok=True)
    for name in ("python", "python3"):
        # A script, because a link from elsewhere would not find a virtual environment's packages.
        with open(os.path.join(folder, name), "w") as file:
            file.write(f'#!/bin/sh\nexec {shlex.quote(python)} "$@"\n')
        os.chmod(file.name, 0o700)
    return {**env, "PATH": folder + os.pathsep + path}
