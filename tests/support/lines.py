"""Runs programs under the probe of Python lines, without a GPU."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from array import array
from pathlib import Path

import pytest

from chisel.profilers.lines import read
from support import ROOT, write
from support.traces import ADAM, ADD, Trace, diagnosed

PROBES = ROOT / "remote_agent/chisel_probes"
_PYENV = Path.home() / ".pyenv"  # each test gets another home
_ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<4, {}>(int)"
_KERNELS = {
    **dict.fromkeys(("mm", "addmm", "bmm"), "ampere_sgemm_128x64_nn"),
    "_softmax": "void at::native::softmax_warp_forward<float>(int)",
    "_softmax_backward_data": "void at::native::softmax_warp_backward<float>(int)",
    "native_layer_norm": "layer_norm_kernel",
    "native_layer_norm_backward": "layer_norm_grad_kernel",
    "addcdiv_": "adam_kernel(int)",
    **{
        name: _ELEMENTWISE.format(name) for name in ("masked_fill", "mul", "gelu", "gelu_backward", "index_add_", "sin")
    },
}
_WAITS = ("nonzero", "item")


def python_of(version):
    """Another Python from PATH or pyenv. The probe has one way up to 3.11, and another from 3.12."""
    if version == "{}.{}".format(*sys.version_info):
        return sys.executable
    found = [*_PYENV.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    working = (path for path in found if path and not subprocess.run([path, "-V"], capture_output=True).returncode)
    return next(working, None) or pytest.skip(f"needs Python {version}")


def run(folder, files, python=sys.executable, site="python_site", arguments=(), **variables):
    """Runs the first of the files in a workspace, and returns the process."""
    workspace = folder / "workspaces/project/0"
    write(workspace, files)
    (folder / "artifacts").mkdir(exist_ok=True)
    env = {**os.environ, "PYTHONPATH": str(PROBES / site), "CHISEL_LINES": str(folder / "artifacts/torch"), **variables}
    command = [python, next(iter(files)), *arguments]
    return subprocess.run(command, cwd=workspace, env=env, capture_output=True, text=True, timeout=200)


def logs(folder):
    paths = sorted(folder.glob("artifacts/*.pylines"), key=lambda path: path.stat().st_mtime)
    return [read.read(path, path.read_bytes()[:64])[0].line_log for path in paths]


def profiled(folder, files, python=sys.executable, arguments=(), **variables):
    """Runs it under the real PyTorch profiler on the CPU, and diagnoses it as if some operators had used a GPU."""
    write(folder, {"control/wanted": ""})
    variables |= {
        "CHISEL_TORCH_CONTROL": str(folder / "control"),
        "CHISEL_TORCH_TRACES": str(folder / "artifacts/torch"),
    }
    done = run(folder, files, python, "torch_site", arguments, **variables)
    assert done.returncode == 0, done.stderr
    for path in folder.glob("artifacts/torch/*.gz"):
        trace = json.loads(gzip.decompress(path.read_bytes()))
        trace["traceEvents"] += _gpu_events(trace["traceEvents"])
        path.write_bytes(gzip.compress(json.dumps(trace).encode(), 1))
    return diagnosed(folder / "artifacts", sources={name: text.split("\n") for name, text in files.items()})


def _gpu_events(events):
    """Each call lasts as long as its operator, so a clock that is a little off puts it on the wrong line."""
    found, free_at = [], 0
    operators = sorted((event for event in events if event.get("cat") == "cpu_op"), key=lambda event: event["ts"])
    for link, event in enumerate(operators, 1):
        name, call = (
            event["name"].removeprefix("aten::"),
            {**event, "cat": "cuda_runtime", "args": {"correlation": link}},
        )
        if name in _WAITS:
            found.append({**call, "name": "cudaStreamSynchronize"})
        elif name in _KERNELS:
            start = max(free_at, event["ts"] + event["dur"])
            free_at, place = start + 5, {"correlation": link, "device": 0, "stream": 7}
            found.append({**call, "name": "cudaLaunchKernel"})
            found.append({**event, "cat": "kernel", "name": _KERNELS[name], "ts": start, "dur": 5, "args": place})
    return found


def python_with_torch():
    """TORCH_PYTHON names another one, to try other versions of Python and PyTorch."""
    return os.environ.get("TORCH_PYTHON", sys.executable)


class Program:
    """A made-up trace of train.py, with its log of lines. Times are in microseconds."""

    _MAIN, _AUTOGRAD, _BEHIND_NS = 9, 10, 777_000_123
    FILE = "/home/user/.chisel/workspaces/project/0/train.py"

    def __init__(self):
        self.trace, self.is_followed = Trace(), True
        self._calls, self._events = {}, {False: array("q"), True: array("q")}

    def _site(self, line, *inner):
        site = 0
        for file, function, number in ((self.FILE, "<module>", line), *inner):
            call = self._calls.setdefault((site, file, function, file == self.FILE), len(self._calls) + 1)
            site = call << 24 | number
        return site

    def _log(self, site, is_backward=False):
        self.trace.host += 3
        if self.is_followed:
            self._events[is_backward].extend((self.trace.host * 1000 - self._BEHIND_NS, site))
        self.trace.host += 3

    def on(self, line, *inner):
        """Each inner frame is a file, a function and a line."""
        self._log(self._site(line, *inner))

    def pause(self):
        self._log(-1)

    def step(self, is_hooked=False):
        """Lines 11 and 12 of the model launch the same kernel, and so do their gradients."""
        layers = [((self.FILE, "Net.forward", line), length) for line, length in ((11, 100), (12, 300))] * 2
        for frame, length in layers:
            self.on(21, frame)
            self.trace.launch("nvjet_gemm", length)
        self.on(21, (self.FILE, "Net.forward", 13))
        self.trace.launch(ADD, 20)
        self.on(22, ("torch/autograd/__init__.py", "backward", 350))
        for frame, length in reversed(layers):
            self._log(self._site(21, frame) if is_hooked else 0, is_backward=True)
            self.trace.launch("nvjet_gemm_backward", 2 * length)
            self.trace.events[-2]["tid"] = self._AUTOGRAD
        self._log(0, is_backward=True)
        self.on(23, ("torch/optim/optimizer.py", "Optimizer.profile_hook_step.wrapper", 500))
        self.trace.launch(ADAM, 50)
        self.on(24)
        self.trace.wait()

    def train(self, steps=12, hooked=(1,), preparing_us=0):
        for number in range(steps):
            self.on(20)
            self.trace.host += preparing_us
            self.step(number in hooked)
        self.on(25)

    def save(self, folder, tool="torch", skew_us=0, **notes):
        clock = {"torch": "epoch", "rocprofv3": "boot"}[tool]
        facts = {clock: [0, self._BEHIND_NS + 1000 * skew_us], "ended": "exit", **notes}
        records = [
            ({"chisel_lines": 1, "process": self.trace.pid, "id": "00"}, b""),
            ({**facts, "calls": [[number, *call] for call, number in self._calls.items()]}, b""),
        ]
        for is_backward, events in self._events.items():
            thread = self._AUTOGRAD if is_backward else self._MAIN
            records.append(({"thread": thread, "backward": is_backward, "events": len(events) // 2}, events.tobytes()))
        content = b"".join(json.dumps(record).encode() + b"\n" + data for record, data in records)
        write(folder, {f"{tool}.9.00.pylines": content})
        if tool == "torch":
            self.trace.save(folder / "9.pt.trace.json")
        else:
            self._save_for_rocprofv3(folder / "rocprofv3/host")
        return folder

    def _save_for_rocprofv3(self, folder):
        kernels = ["Kind,Agent_Id,Queue_Id,Kernel_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp"]
        calls = ["Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp"]
        for event in self.trace.events:
            rest = f"{event['args'].get('correlation', 0)},{event['ts']}000,{event['ts'] + event['dur']}000"
            if event["cat"] == "kernel":
                kernels.append(f'KERNEL_DISPATCH,2,1,1,"{event["name"]}",{rest}')
            else:
                calls.append(f"HIP_RUNTIME_API,{event['name'].replace('cuda', 'hip')},9,{event['tid']},{rest}")
        write(folder, {"9_kernel_trace.csv": "\n".join([*kernels, ""]), "9_hip_api_trace.csv": "\n".join([*calls, ""])})

    def diagnosed(self, folder, sources=None, **how):
        return diagnosed(self.save(folder, **how), sources=sources)
