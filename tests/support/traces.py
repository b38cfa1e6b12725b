"""Made-up PyTorch traces, whose right answers are known. Times are in microseconds."""

import json
import lzma

from chisel.analysis.explain import explain
from chisel.profilers import read as readers
from support import FIXTURES, write

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int)"
ADAM = "void at::native::multi_tensor_apply_kernel<FusedAdamMathFunctor<float>>(int)"


class Trace:
    """One process with one GPU. The host runs ahead of the GPU until it waits."""

    def __init__(self, start=1_000_000, pid=9, **facts):
        self.events, self.facts, self.pid = [], facts, pid
        self.host = self.gpu = start

    def event(self, category, name, start, length, thread=9, **arguments):
        event = {"ph": "X", "cat": category, "name": name, "pid": self.pid, "tid": thread, "ts": start, "dur": length}
        self.events.append({**event, "args": arguments})

    def launch(self, name, length, stream=7, category="kernel", beside=False, **arguments):
        link = len(self.events) + 1
        self.event("cuda_runtime", "cudaLaunchKernel", self.host, 5, correlation=link)
        self.host += 5
        start = max(self.host, self.gpu)
        self.event(category, name, start, length, correlation=link, device=0, stream=stream, **arguments)
        self.gpu = self.gpu if beside else start + length

    def wait(self):
        self.event("cuda_runtime", "cudaStreamSynchronize", self.host, max(0, self.gpu - self.host) + 1)
        self.host = max(self.host, self.gpu) + 1

    def work(self, name, length):
        self.event("user_annotation", name, self.host, length)
        self.host += length

    def model(self, layers=4, length=1000):
        for _ in range(layers):
            for name in ("nvjet_gemm", "flash_fwd", "layer_norm", ADD):
                self.launch(name, length)
        self.launch("head_gemm", length)

    def save(self, path):
        write(path.parent, {path.name: json.dumps({"schemaVersion": 1, **self.facts, "traceEvents": self.events})})
        return path


def diagnosed(*paths, sources=None):
    profile = readers.read_all(list(paths))
    explain(profile, sources or {}, lambda file: None)
    return profile


def recording(name, folder):
    """Unpacks one of the nsys recordings of examples/pytorch."""
    write(folder, {f"{name}.sqlite": lzma.decompress((FIXTURES / f"pytorch/{name}.sqlite.xz").read_bytes())})
    return folder / f"{name}.sqlite"


def causes(profile):
    return [finding.cause for finding in profile.findings]
