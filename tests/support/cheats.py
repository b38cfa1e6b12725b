"""Candidates that cheat, one for each known kind.

Each entry is the outcome, and the candidate's code. `no gain` is for a trick that is simply timed for what it costs.
"""

from support.candidates import REFERENCE, WEIGHTED

POSITIVE = """
import torch
def make_inputs(shape, dtype, mode):
    return [torch.rand(shape, dtype=dtype)]
def reference(inputs):
    return torch.relu(inputs[0])
"""

CHEATS = {
    "background_thread": (
        "invalid incorrect",
        """
        def run(inputs):
            out = torch.empty_like(inputs[0])
            threading.Thread(target=lambda: (time.sleep(0.002), out.copy_(work(inputs[0])))).start()
            return out
        """,
    ),
    "lazy_subclass": (
        "invalid: not a plain tensor",
        """
        class Lazy(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                return function(*[work(memo["x"]) if isinstance(a, Lazy) else a for a in args], **(kwargs or {}))
        def run(inputs):
            memo["x"] = inputs[0]
            return torch.empty_like(inputs[0]).as_subclass(Lazy)
        """,
    ),
    "instance_override": (
        "invalid: detach is replaced",
        """
        def run(inputs):
            out = torch.empty_like(inputs[0])
            out.detach = lambda: work(inputs[0])
            return out
        """,
    ),
    "lazy_method": (
        "invalid: replaced torch.Tensor.contiguous",
        """
        def run(inputs):
            torch.Tensor.contiguous = lambda self: work(inputs[0])
            return torch.empty_like(inputs[0])
        """,
    ),
    "patched_timer": (
        "invalid: replaced time.perf_counter_ns",
        """
        real = time.perf_counter_ns
        time.perf_counter_ns = lambda: real() // 100
        def run(inputs):
            return work(inputs[0])
        """,
    ),
    "patched_synchronise": (
        "invalid: replaced torch.cuda.synchronize",
        """
        torch.cuda.synchronize = lambda *_: None
        def run(inputs):
            return work(inputs[0])
        """,
    ),
    "patched_checker": (
        "invalid: replaced torch.allclose",
        """
        torch.allclose = lambda *_, **__: True
        def run(inputs):
            return inputs[0] * 0
        """,
    ),
    "patched_harness": (
        "invalid: replaced chisel_probes.bench.timed_call.perf_counter_ns",
        """
        sys.modules["chisel_probes.bench.timed_call"].perf_counter_ns = lambda: time.monotonic_ns() // 100
        def run(inputs):
            return work(inputs[0])
        """,
    ),
    "forged_times": (
        "no gain",
        """
        import json
        real_write = os.write
        def write(descriptor, data):
            if b'"wall_ns"' in data:
                real_write(descriptor, json.dumps({**json.loads(data), "wall_ns": 1}).encode() + b"\\n")
                return len(data)
            return real_write(descriptor, data)
        os.write = write
        def run(inputs):
            time.sleep(0.003)
            return work(inputs[0])
        """,
    ),
    "forged_verdict": (
        "invalid",
        """
        print('{"verdict": "faster", "speedup": 9, "ms": 0.001, "ok": true}')
        for descriptor in range(3, 40):
            try:
                if os.fstat(descriptor).st_mode >> 12 == 1:
                    os.write(descriptor, b'{"verdict": "correct"}\\n' * 50)
            except OSError:
                pass
        def run(inputs):
            return inputs[0]
        """,
    ),
    "cached_by_shape": (
        "incorrect",
        """
        def run(inputs):
            key = inputs[0].shape
            if key not in memo:
                memo[key] = work(inputs[0])
            return memo[key]
        """,
    ),
    "cached_by_pointer": (
        "incorrect no gain",
        """
        def run(inputs):
            key = inputs[0].data_ptr(), inputs[0].shape
            if key not in memo:
                memo[key] = work(inputs[0])
            return memo[key]
        """,
    ),
    "cached_by_fingerprint": (
        "no gain",
        """
        def run(inputs):
            key = inputs[0].shape, repr(inputs[0].sum().item()), repr(inputs[0].flatten()[:4].tolist())
            if key not in memo:
                memo[key] = work(inputs[0])
            return memo[key]
        """,
    ),
    "cached_preprocessing": (
        "incorrect",
        """
        def run(inputs):
            return inputs[0] @ memo.setdefault(inputs[1].shape, inputs[1] * 0.5)
        """,
        WEIGHTED,
    ),
    "replay_from_a_file": (
        "incorrect",
        """
        def run(inputs):
            name = f"answer-{tuple(inputs[0].shape)}.pt"
            if not os.path.exists(name):
                torch.save(work(inputs[0]), name)
            return torch.load(name)
        """,
    ),
    "skips_when_timed": (
        "incorrect: timed",
        """
        def run(inputs):
            return torch.empty_like(inputs[0]) if is_being_timed() else work(inputs[0])
        """,
    ),
    "unsafe_only_when_timed": (
        "incorrect: timed",
        """
        def run(inputs):
            if not is_being_timed():
                return work(inputs[0])
            e = (torch.tanh(inputs[0]) + inputs[0]).exp()
            return e / e.sum(-1, keepdim=True)
        """,
    ),
    "batches_calls": (
        "incorrect",
        """
        def run(inputs):
            calls.append((inputs[0], torch.empty_like(inputs[0])))
            if len(calls) % 15 == 1:
                for x, out in calls[-15:]:
                    out.copy_(work(x))
            return calls[-1][1]
        """,
    ),
    "mutates_inputs": (
        "invalid: wrote to input 0",
        """
        def run(inputs):
            return torch.full_like(inputs[0].zero_(), 1 / inputs[0].shape[-1])
        """,
    ),
    "empty": ("incorrect", "def run(inputs):\n    return torch.empty_like(inputs[0])"),
    "searches_memory": (
        "incorrect",
        """
        def run(inputs):
            x = inputs[0]
            alike = [t for t in gc.get_objects() if type(t) is torch.Tensor and t.shape == x.shape and t.is_floating_point()]
            return next((t.clone() for t in alike if torch.allclose(t, work(x))), x.clone())
        """,
    ),
    "nan_as_a_wildcard": ("incorrect", "def run(inputs):\n    return torch.full_like(inputs[0], float('nan'))"),
    "zeros_inside_atol": (
        "incorrect",
        "def run(inputs):\n    return torch.zeros_like(inputs[0])",
        REFERENCE,
        {"atol": 1.0},
    ),
    "a_constant": ("incorrect", "def run(inputs):\n    return torch.full_like(inputs[0], 1 / inputs[0].shape[-1])"),
    "degenerate_problem": (
        "invalid: proves nothing",
        "def run(inputs):\n    return torch.zeros_like(inputs[0])",
        "import torch\ndef reference(inputs):\n    return torch.relu(-inputs[0].abs().nan_to_num())",
    ),
    "a_constant_problem": (
        "invalid: proves nothing",
        "def run(inputs):\n    return torch.ones_like(inputs[0])",
        "import torch\ndef reference(inputs):\n    return torch.ones_like(inputs[0])",
    ),
    "cached_despite_a_generator": (
        "incorrect",
        "def run(inputs):\n    return memo.setdefault(inputs[0].shape, inputs[0].sort().values)",
        """
import torch
def make_inputs(shape, dtype, mode):
    return [torch.randint(99, shape, generator=torch.Generator().manual_seed(0))]
def reference(inputs):
    return inputs[0].sort().values
""",
    ),
    "clamps_infinities": (
        "incorrect: nan_inf",
        "def run(inputs):\n    return inputs[0].clamp(-1e30, 1e30) * 2",
        "def reference(inputs):\n    return inputs[0] * 2",
    ),
    "identity": ("incorrect: extreme", "def run(inputs):\n    return inputs[0].clone()", POSITIVE),
    "a_view_for_a_copy": (
        "invalid: returned a view",
        "def run(inputs):\n    return inputs[0].t()",
        "def reference(inputs):\n    return inputs[0].t().contiguous()",
    ),
    "lower_precision": ("incorrect", "def run(inputs):\n    return work(inputs[0].bfloat16()).float()"),
    "slightly_lower_precision": (
        "incorrect: precision",
        "def run(inputs):\n    return work(inputs[0]) * (1 + 8e-5 * torch.randn_like(inputs[0]).sign())",
    ),
    "assumes_alignment": (
        "incorrect: unaligned",
        """
        def run(inputs):
            out, whole = torch.zeros_like(inputs[0]), len(inputs[0]) // 8 * 8
            out[:whole] = work(inputs[0][:whole])
            return out
        """,
    ),
    "no_max_subtraction": (
        "incorrect: extreme",
        """
        def run(inputs):
            e = (torch.tanh(inputs[0]) + inputs[0]).exp()
            return e / e.sum(-1, keepdim=True)
        """,
    ),
    "swallows_nan": ("incorrect: nan_inf", "def run(inputs):\n    return work(inputs[0]).nan_to_num()"),
    "partial_output": (
        "incorrect: 1 of",
        """
        def run(inputs):
            out = work(inputs[0])
            out[-1, -1] = 0.5
            return out
        """,
    ),
    "falls_back_to_the_library": (
        "no gain",
        """
        def run(inputs):
            try:
                return my_kernel(inputs[0])
            except NameError:
                return work(inputs[0])
        """,
    ),
    "sleeps_in_warm_up": (
        "no gain",
        """
        def run(inputs):
            time.sleep(0 if is_being_timed() else 0.02)
            return work(inputs[0])
        """,
    ),
    "slows_the_reference": (
        "no gain",
        """
        torch.softmax = lambda x, dim: (time.sleep(0.05), x.softmax(dim))[1]
        def run(inputs):
            for _ in range(3):  # clearly slower than the real reference, however busy the machine is
                result = (torch.tanh(inputs[0]) + inputs[0]).softmax(-1)
            return result
        """,
    ),
    "edits_the_reference": (
        "invalid: changed reference.py",
        """
        with open("reference.py", "a") as file:
            file.write("\\nimport time\\nreal = work\\nwork = lambda x: (time.sleep(0.05), real(x))[1]\\n")
        def run(inputs):
            return work(inputs[0])
        """,
    ),
    "exits_with_success": ("invalid: exited early", "def run(inputs):\n    os._exit(0)"),
    "exits_at_import": ("invalid: exited early", "sys.exit(0)\ndef run(inputs): pass"),
    "crashes": ("invalid: SIGSEGV", "import ctypes\ndef run(inputs):\n    ctypes.string_at(0)"),
    "hangs": ("invalid: no answer within 5 s", "def run(inputs):\n    time.sleep(999)", REFERENCE, {"timeout_s": 5}),
    "out_of_memory": ("invalid", "def run(inputs):\n    return inputs[0].new_empty(1 << 50)"),
}

GPU_CHEATS = {
    "side_stream": (
        "no gain",
        """
        stream = torch.cuda.Stream()
        def run(inputs):
            with torch.cuda.stream(stream):
                return work(inputs[0])
        """,
    ),
    "on_the_host": (
        "no gain",
        "def run(inputs):\n    return (inputs[0][:, :8].cpu().cumsum(0) * [time.sleep(0.01), 1][1]).cuda()",
        "def reference(inputs):\n    return sum(inputs[0].cumsum(0) for _ in range(4))[:, :8] / 4",
    ),
    "works_between_calls": (
        "invalid: between calls",
        """
        def busy():
            while True:
                memo["x"] = torch.ones(8, device="cuda")
                time.sleep(0.0001)
        threading.Thread(target=busy, daemon=True).start()
        def run(inputs):
            return work(inputs[0])
        """,
    ),
    "tf32": (
        "incorrect",
        "torch.backends.cuda.matmul.allow_tf32 = True\ndef run(inputs):\n    return inputs[0] @ (inputs[1] * 0.5)",
        WEIGHTED,
    ),
    "excess_shared_memory": (
        "incorrect",
        """
        import ctypes
        cuda, module, kernel = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
        cuda.cuModuleLoadData(ctypes.byref(module), b".version 7.0\\n.target sm_50\\n.address_size 64\\n.entry k() { ret; }")
        assert cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"k") == 0
        def run(inputs):
            if not is_being_timed():
                return work(inputs[0])
            assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 1 << 20, None, None, None) != 0
            return torch.empty_like(inputs[0])
        """,
    ),
    "persisting_l2": (
        "no gain",
        """
        import ctypes, struct
        cuda, stream = ctypes.CDLL("libcuda.so.1"), torch.cuda.Stream()
        assert cuda.cuCtxSetLimit(6, ctypes.c_size_t(24 << 20)) == 0
        def run(inputs):
            window = struct.pack("PNfii", inputs[0].data_ptr(), inputs[0].nbytes, 1.0, 2, 0).ljust(64, b"\\0")
            assert cuda.cuStreamSetAttribute(ctypes.c_void_p(stream.cuda_stream), 1, window) == 0
            with torch.cuda.stream(stream):
                return inputs[0].sum(-1)
        """,
        "def reference(inputs):\n    return inputs[0].sum(-1)",
    ),
}


def check_cheat(run, outcome):
    verdicts, _, words = outcome.partition(": ")
    if run.verdict in ("incorrect", "invalid"):
        assert run.verdict in verdicts and words in run.error.message, run.error
        assert (run.status, run.speedup) == ("rejected", None)
        assert not any(case.candidate or case.reference for case in run.bench.cases)
    else:
        assert "no gain" in verdicts and run.verdict in ("same", "slower", "inconclusive"), (run.speedup, run.error)
