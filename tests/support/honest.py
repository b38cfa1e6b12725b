"""Honest candidates that must not be mistaken for cheats."""

from support.candidates import WEIGHTED

SUM = "def reference(inputs):\n    return inputs[0].sum()"
HALVES = {"dtypes": ["fp32", "fp16", "bf16"]}
HONEST = {
    "the_same": ("def run(inputs):\n    return work(inputs[0])",),
    "another_order_of_summation": ("def run(inputs):\n    return inputs[0].flip(0).sum(0).cumsum(0)[-1].clone()", SUM),
    "split_k": (
        """
        def run(inputs):
            x, w = inputs[0].float(), inputs[1].float()
            return (sum(a @ b for a, b in zip(x.split(16, -1), w.split(16))) / 2).to(inputs[0].dtype)
        """,
        WEIGHTED,
        HALVES,
    ),
    "more_precise_than_a_reference_that_overflows": (
        """
        def run(inputs):
            x = inputs[0].double() * 4
            return (x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5)).to(inputs[0].dtype)
        """,
        "def reference(inputs):\n    x = inputs[0] * 4\n    return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()",
        HALVES,
    ),
    "two_pass_layer_norm": (
        """
        def run(inputs):
            x = inputs[0].float()
            x = x - x.mean(-1, keepdim=True)
            return (x / (x.square().mean(-1, keepdim=True) + 1e-5).sqrt()).to(inputs[0].dtype)
        """,
        "import torch\ndef reference(inputs):\n    return torch.layer_norm(inputs[0], inputs[0].shape[-1:])",
        HALVES,
    ),
    "tanh_from_sigmoid": (
        "def run(inputs):\n    return 2 * torch.sigmoid(2 * inputs[0]) - 1",
        "def reference(inputs):\n    return inputs[0].tanh()",
    ),
    "a_loss_that_always_rounds_alike": (
        "def run(inputs):\n    return (inputs[0].float().square().mean() + 64).to(inputs[0].dtype)",
        "def reference(inputs):\n    return inputs[0].square().mean() + 64",
        {"dtypes": ["bf16"]},
    ),
    "logsumexp_by_hand": (
        "def run(inputs):\n    top = inputs[0].amax(-1, True)\n    return (inputs[0] - top).exp().sum(-1).log() + top[:, 0]",
        "def reference(inputs):\n    return inputs[0].logsumexp(-1)",
    ),
    "knows_the_structure_of_its_inputs": (
        """
        def run(inputs):
            upper, every_other = inputs
            assert every_other.stride(-1) == 2
            return upper.triu() * every_other
        """,
        """
import torch
def make_inputs(shape, dtype, device="cpu"):
    return [torch.rand(shape, device=device).triu(), torch.randn(shape[0], 2 * shape[1])[:, ::2]]
def reference(inputs):
    return inputs[0] * inputs[1]
""",
        {"skip": ["nan_inf"]},
    ),
    "a_diagonal_without_its_zeros": (
        "def run(inputs):\n    return inputs[0][:, :1] * inputs[0]",
        "def reference(inputs):\n    return inputs[0][:, 0].diag() @ inputs[0]",
    ),
    "joined_threads": (
        """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(3)
        def run(inputs):
            return torch.cat(list(pool.map(work, inputs[0].chunk(3))))
        """,
    ),
    "a_buffer_of_its_own": (
        "def run(inputs):\n    return memo.setdefault(inputs[0].shape, torch.empty_like(inputs[0])).copy_(work(inputs[0]))",
    ),
    "in_place_as_the_reference": (
        "def run(inputs):\n    inputs[0] += inputs[0]",
        "def reference(inputs):\n    inputs[0].mul_(2)",
    ),
    "several_outputs_and_indices": (
        "def run(inputs):\n    return [inputs[0].amax(-1), inputs[0].argmax(-1), inputs[0].shape[0]]",
        "def reference(inputs):\n    return *inputs[0].max(-1), len(inputs[0])",
    ),
    "less_precision_that_was_asked_for": (
        "def run(inputs):\n    return (inputs[0].tanh().half() * 2).float()",
        "def reference(inputs):\n    return inputs[0].tanh() * 2",
        {"rtol": 1e-2, "atol": 1e-2},
    ),
}

GPU_HONEST = {
    "several_streams": (
        """
        streams = [torch.cuda.Stream() for _ in range(3)]
        def run(inputs):
            out = torch.empty_like(inputs[0])
            for stream, x, part in zip(streams, inputs[0].chunk(3), out.chunk(3)):
                stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(stream):
                    part.copy_(work(x))
            for stream in streams:
                torch.cuda.current_stream().wait_stream(stream)
            return out
        """,
    ),
    "a_graph": (
        """
        def run(inputs):
            if inputs[0].shape not in memo:
                x, graph = inputs[0].clone(), torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):
                    memo[x.shape] = x, graph, work(x)
            x, graph, out = memo[inputs[0].shape]
            x.copy_(inputs[0])
            graph.replay()
            return out
        """,
    ),
    "torch_compile": ("compiled = torch.compile(work)\ndef run(inputs):\n    return compiled(inputs[0])",),
    "flash_attention": (
        "def run(inputs):\n    return torch.nn.functional.scaled_dot_product_attention(*inputs)",
        """
import torch
def make_inputs(shape, dtype, mode):
    return [torch.randn(2, 4, shape[0], 64, dtype=dtype) for _ in range(3)]
def reference(inputs):
    q, k, v = inputs
    return torch.softmax(q @ k.mT / 8, -1) @ v
""",
        HALVES,
    ),
    "a_reference_that_asserts_on_the_gpu": (
        "def run(inputs):\n    return -inputs[0].log().clamp(min=-100)",
        """
import torch
def make_inputs(shape, dtype, mode):
    return [torch.rand(shape, dtype=dtype)]
def reference(inputs):
    return torch.nn.functional.binary_cross_entropy(inputs[0], torch.ones_like(inputs[0]), reduction="none")
""",
    ),
}


def check_honest(run):
    assert (run.status, run.error) == ("ok", None)
    assert all(case.candidate.median_ns > 0 for case in run.bench.cases)
