"""What this machine has: GPUs, tools and Pythons. Probed once, and again when any of it changes."""

from __future__ import annotations

import csv
import json
import os
import re
import subprocess
import sys

from chisel_agent import disk, processes, tool_paths
from chisel_agent.protocol import Message
from chisel_agent.tools import TOOLS, Tool

_VERSION = re.compile(r"(?:rocm_version:|release \S+, V|[Vv]ersion:?|^uv) *(\d+(?:\.\d+)+)", re.M)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_MOST_PYTHONS = 32

_OPTION = r"--[a-z][a-z0-9-]*|(?<=[{,])(?:csv|rocpd)(?=[,}])"  # a flag, or one of rocprofv3's output formats


def facts(root: str, wanted: Message, refresh: bool) -> Message:
    """`wanted` holds the user's choices: folders in `path`, programs in `tools`, and a `python`."""
    folders, pythons = tool_paths.tool_folders(wanted["path"]), tool_paths.pythons(wanted["path"])[:_MOST_PYTHONS]
    folders += [os.path.dirname(python) for python in pythons]  # pip installs cmake and uv there
    setting = disk.key_of(__file__, sys.executable, processes.boot_id(), os.uname().nodename, folders, pythons)
    path = _saved_at(root, wanted)
    saved = None if refresh else disk.read_json(path)
    if not saved or saved["setting"] != setting or saved["times"] != _times(list(saved["times"])):
        found = _look(root, wanted, folders, pythons)
        watched = folders + [tool["path"] for tool in found["tools"].values()]
        watched += [site for python in found["pythons"] for site in python["sites"]]
        found["stamp"] = disk.key_of(found)
        saved = {"setting": setting, "times": _times(watched), "facts": found}
        os.makedirs(os.path.dirname(path), exist_ok=True)
        disk.write_json(path, saved)
    result: Message = saved["facts"]
    return {**result, "now": _passing_state(root, result["tools"])} if refresh else result


def as_launched(root: str, wanted: Message, refresh: bool) -> Message:
    """The facts of the place where jobs run. Behind a launcher, those that its last job saved, if there was one."""
    if not wanted.get("launcher"):
        return facts(root, wanted, refresh)
    saved = disk.read_json(_saved_at(root, wanted))
    nothing = {"gpus": [], "gpu_problem": "no job has run yet", "tools": {}, "pythons": [], "has_hip_headers": False}
    here = {"root": root, "agent": _agent_folder()}
    found = {**saved["facts"], **here} if saved else {**_system(root), **nothing, "is_unseen": True}
    # Another allocation has other cards of the same kind, and a plan suits them all.
    found["stamp"] = disk.key_of({**found, "stamp": None, "gpus": [{**gpu, "uuid": None} for gpu in found["gpus"]]})
    return {**found, "now": _passing_state(root, {})} if refresh else found


def gpus_in_use(tools: Message) -> list[str]:
    """Their UUIDs, as far as NVIDIA's driver tells."""
    query = ["--query-compute-apps=gpu_uuid", "--format=csv,noheader"]
    return _output([tools["nvidia-smi"]["path"], *query], {})[1].split() if "nvidia-smi" in tools else []


def _saved_at(root: str, wanted: Message) -> str:
    return os.path.join(root, "facts", disk.key_of(wanted) + ".json")


def _agent_folder() -> str:
    return os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def _times(paths: list[str]) -> dict[str, int | None]:
    return {path: os.stat(path).st_mtime_ns if os.path.exists(path) else None for path in paths}


def _system(root: str) -> Message:
    return {
        "root": root,
        "home": os.path.expanduser("~"),
        "agent": _agent_folder(),
        "agent_python": sys.executable,
        "system": os.uname().sysname,
        "machine": os.uname().machine,
        "is_root": os.geteuid() == 0,
        "in_container": os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv"),
        "counters_restricted": "RmProfilingAdminOnly: 1" in _read("/proc/driver/nvidia/params"),
    }


def _look(root: str, wanted: Message, folders: list[str], pythons: list[str]) -> Message:
    from concurrent.futures import ThreadPoolExecutor

    paths = {name: _locate(wanted["tools"].get(name, name), folders) for name in TOOLS}
    named = wanted["python"] and _locate(wanted["python"], folders)
    with ThreadPoolExecutor(8) as pool:
        tools = {name: pool.submit(_describe_tool, TOOLS[name], path, root) for name, path in paths.items() if path}
        described = pool.map(_describe_python, ([named] if named else []) if wanted["python"] else pythons)
        gpus, gpu_problem = _gpus(paths["nvidia-smi"], paths["rocminfo"])
    return {
        **_system(root),
        "has_hip_headers": _has_hip_headers(paths["hipcc"]),
        "gpus": gpus,
        "gpu_problem": gpu_problem,
        "tools": {name: tool.result() for name, tool in tools.items()},
        "tool_folders": [os.path.dirname(path) for name, path in paths.items() if path and TOOLS[name].is_on_job_path],
        "pythons": list({python["prefix"]: python for python in reversed(list(described)) if python}.values())[::-1],
    }


def _locate(name: str, folders: list[str]) -> str | None:
    folder, base = os.path.split(os.path.expanduser(name))
    return tool_paths.which(base, [os.path.join(os.path.expanduser("~"), folder)] if folder else folders)


def _has_hip_headers(hipcc: str | None) -> bool:
    folders = [os.path.dirname(os.path.dirname(path)) for path in (hipcc, os.path.realpath(hipcc))] if hipcc else []
    return any(os.path.exists(os.path.join(folder, "include/hip/hip_runtime.h")) for folder in folders)


def _describe_tool(tool: Tool, path: str, root: str) -> Message:
    # The profilers write settings into the home folder even to print their help.
    env = {"HOME": os.path.join(root, "home")} if tool.help_args else {}
    os.makedirs(os.path.join(root, "home"), exist_ok=True)
    versions = _VERSION.findall(_output([path, *tool.version_args], env)[1]) if tool.version_args else []
    flags = re.findall(_OPTION, _output([path, *tool.help_args], env)[1]) if tool.help_args else []
    version = versions[tool.version_index] if versions else None
    return {"path": path, "version": version, "flags": sorted(set(flags))}


def _describe_python(path: str) -> Message | None:
    script = _read(os.path.join(os.path.dirname(__file__), "describe_python.py"))
    succeeded, text = _output([path, "-B", "-c", script], {})
    lines = [line for line in text.splitlines() if line.startswith('{"')]
    found: Message | None = json.loads(lines[-1]) if succeeded and lines else None
    return found


def _gpus(nvidia_smi: str | None, rocminfo: str | None) -> tuple[list[Message], str | None]:
    """The GPUs, or why there seem to be none."""
    problem = "neither nvidia-smi nor rocminfo is installed"
    for tool, lister in ((nvidia_smi, _nvidia_gpus), (rocminfo, _amd_gpus)):
        if tool:
            gpus, text = lister(tool)
            if gpus:
                return gpus, None
            problem = f"{os.path.basename(tool)} says: {' '.join(_COLOUR.sub('', text).split())[:200] or 'nothing'}"
    return [], problem


def _nvidia_gpus(tool: str) -> tuple[list[Message], str]:
    query = "--query-gpu=uuid,name,compute_cap,memory.total,driver_version"
    succeeded, text = _output([tool, query, "--format=csv,noheader,nounits"], {})
    rows = [row for row in csv.reader(text.splitlines(), skipinitialspace=True) if succeeded and len(row) == 5]
    return [
        {
            "vendor": "nvidia",
            "uuid": uuid,
            "name": name,
            "architecture": "sm_" + capability.replace(".", "") if capability[:1].isdigit() else None,
            "memory_bytes": int(mebibytes) << 20 if mebibytes.isdigit() else None,
            "driver": driver,
        }
        for uuid, name, capability, mebibytes, driver in rows
    ], text


def _amd_gpus(tool: str) -> tuple[list[Message], str]:
    text = _output([tool], {})[1]
    gpus: list[Message] = []
    for section in re.split(r"(?m)^Agent \d+ *$", text)[1:]:
        fields = dict(reversed(re.findall(r"(?m)^ {2}(\w[\w ]*): *(.*?) *$", section)))
        if fields.get("Device Type") == "GPU":
            name, uuid = fields.get("Marketing Name") or fields.get("Name"), fields.get("Uuid", "GPU-XX")
            uuid = f"GPU-{len(gpus)}" if uuid == "GPU-XX" else uuid
            gpus.append({"vendor": "amd", "uuid": uuid, "name": name, "architecture": fields.get("Name")})
    return gpus, text


def _passing_state(root: str, tools: Message) -> Message:
    """What changes from minute to minute, and so has no part in the stamp."""
    tenants = []
    if "nvidia-smi" in tools:
        query = [tools["nvidia-smi"]["path"], "--query-compute-apps=pid,process_name", "--format=csv,noheader"]
        tenants = [line for line in _output(query, {})[1].splitlines() if line[:1].isdigit()]
    space = os.statvfs(root)
    return {"free_bytes": space.f_bavail * space.f_frsize, "tenants": tenants}


def _output(argv: list[str], env: dict[str, str]) -> tuple[bool, str]:
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "LC_ALL": "C", **env},
            cwd="/",
            timeout=30,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, done.stdout.decode(errors="replace")


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""
