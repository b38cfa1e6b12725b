"""What a kernel's name says about its work, in the libraries of NVIDIA, AMD, PyTorch and XLA."""

import functools
import re
from collections.abc import Iterable

COMMUNICATION, OPTIMIZER, ATTENTION, CONVOLUTION, GEMM = (
    "communication",
    "optimizer",
    "attention",
    "convolution",
    "gemm",
)
NORMALIZATION, REDUCTION, INDEXING, ELEMENTWISE, OTHER = (
    "normalization",
    "reduction",
    "indexing",
    "elementwise",
    "other",
)
PYTORCH, JAX = "pytorch", "jax"

LAYOUT_CONVERSION = re.compile(r"(?i)nchwToNhwc|nhwcToNchw|transpose_n[ch]\w*2n[ch]|batched_transpose_\d")
# The first match counts. Inductor names a kernel after all that it fused, so only its prefix tells what it is.
_CATEGORIES = [
    (category, re.compile(pattern))
    for category, pattern in (
        (COMMUNICATION, r"(?i)^(void )?(\w+::)*(ms)?[nr]?ccl|\b[nr]ccl(Dev)?Kernel|cross_device_reduce|nvshmem"),
        (ELEMENTWISE, r"^triton_poi_|^loop_\w*fusion|^wrapped_"),
        (REDUCTION, r"^triton_(red|per)_|^input_\w*fusion"),
        (GEMM, r"^triton_tem_"),
        (OPTIMIZER, r"multi_tensor_apply|(?i:\b\w*(adam|sgd|lamb_|optimizer)\w*[<(]|^\w*(adam|sgd)\w*$)"),
        (ATTENTION, r"(?i)flash|fmha|sdpa|attention|attn"),
        (NORMALIZATION, r"(?i)(layer|batch|group|instance|rms)_?norm|\bbn_[fb]w|GammaBeta|cuComputePartGrad"),
        (CONVOLUTION, rf"(?i)conv(?!er[st])|[fb]prop|[wd]grad|winograd|igemm_|miopen|{LAYOUT_CONVERSION.pattern[4:]}"),
        (GEMM, r"(?i)gem[mv]|matmul|nvjet|Cijk_|splitKreduce"),
        (INDEXING, r"(?i)index|indices|gather|scatter|embedding|sort|topk|DeviceSelect|scan"),
        (REDUCTION, r"(?i)reduce|softmax|pool|nll_loss"),
        (ELEMENTWISE, r"(?i)elementwise|CatArray|dropout"),
    )
]
_COLLECTIVES = ("AllReduce", "AllGather", "ReduceScatter", "Broadcast", "SendRecv", "AllToAll", "Reduce")


@functools.lru_cache(maxsize=1 << 14)
def category(name: str) -> str:
    return next((category for category, pattern in _CATEGORIES if pattern.search(name[:400])), OTHER)


def framework(names: Iterable[str]) -> str | None:
    for name in names:
        if "at::native::" in name or name.startswith(("triton_poi_", "triton_red_", "triton_per_")):
            return PYTORCH
        if re.match(r"(loop|input)_\w*fusion|gemm_fusion", name):
            return JAX
    return None


@functools.lru_cache(maxsize=1 << 8)
def collective(*names: str) -> str:
    """Names a collective from the first that tells of PyTorch's word for it, its range and its kernel."""
    for letters in (re.sub("[^a-z]", "", name.lower()).removeprefix("nccl") for name in names):
        if letters.startswith(("send", "recv")):
            return "SendRecv"
        if known := next((known for known in _COLLECTIVES if known.lower() in letters), None):
            return known
    return "Collective"
