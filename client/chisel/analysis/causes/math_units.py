"""Arithmetic that runs on a slower unit than it could."""

from collections.abc import Iterator

from chisel.analysis.causes.base import CandidateFinding, KernelCause
from chisel.analysis.kernel import sass
from chisel.analysis.kernel.launch_counters import LaunchCounters
from chisel.analysis.source_lines import by_instruction
from chisel.model.units import percent

_TENSOR_SPEED_UP = 7  # TF32 over FP32 on the data-centre GPUs; half precision gains more


def _double_precision(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    """Float data that is computed in double. A kernel on double data is left alone, unless the GPU is poor at it."""
    if "conversions" in kernel:
        # The maths library loads its tables as doubles, so what is stored says more than what is loaded.
        is_narrow = not kernel["wide_loads"] or (kernel["stores"] > 0 and not kernel["wide_stores"])
        on_floats = is_narrow or kernel["conversions"] >= 0.05 * kernel["fp64_instructions"]
        is_accident = kernel["conversions"] > 0 and on_floats
    else:
        is_accident = kernel.share("special") >= 0.02 or kernel["flops_fp32"] > 0.02 * kernel["flops_fp64"]
    on_narrow_data = kernel["load_sectors"] and kernel["stores"] and not (kernel["wide_loads"] or kernel["wide_stores"])
    is_doubtful = is_accident or on_narrow_data or kernel["fp64_ratio"] >= 16
    if not (kernel["flops_fp64"] or kernel.share("fp64") >= 0.02) or not is_doubtful:
        return
    converting = kernel.share("special") if is_accident else 0
    evidence = f"The FP64 units are {percent(kernel.share('fp64'))} busy"
    evidence += (
        f", and the unit that converts between float and double {percent(converting)}." if converting >= 0.1 else "."
    )
    if kernel["fp64_ratio"]:
        evidence += f" This GPU runs FP32 {kernel['fp64_ratio']:.0f}x as fast."
    advice = (
        "Write constants with an f (0.5f), and call sinf, expf and powf: "
        "one double constant makes the whole expression double."
    )
    if on_narrow_data and not is_accident:
        advice = "Its loads and stores are narrower than doubles. Compute in float too, if its precision will do."
    elif not is_accident:
        advice = "Use float if its precision will do, or a GPU with fast FP64."
    time = max(kernel.share("fp64"), converting)
    if time >= 0.3:
        yield CandidateFinding("double_precision", kernel.bounded(time, kernel.share("dram")), evidence, advice)


def _no_tensor_cores(kernel: LaunchCounters) -> Iterator[CandidateFinding]:
    if kernel.uses_tensor_cores or not kernel.is_matrix_product:
        return
    flops = kernel["flops_fp32"] + kernel["flops_fp16"]
    is_half = kernel["flops_fp16"] > kernel["flops_fp32"]
    if kernel.share("fma") >= 0.6 and not is_half:
        return  # as good as FP32 gets: going on costs precision, which is the user's choice
    evidence = (
        f"It looks like a matrix product ({flops / max(1, kernel['dram_bytes']):,.0f} FLOPs a byte, "
        "nearly all multiply-adds), and the tensor cores are idle."
    )
    advice = "Use them through cuBLAS, wmma, CUTLASS or tl.dot."
    if not kernel.is_matrix_product_of_halves:
        advice += " That takes TF32, half or bfloat16 inputs, and so costs some precision."
    yield CandidateFinding(
        "tensor_cores_unused",
        kernel.bounded(1, kernel.share("dram"), kernel.share("fma") / _TENSOR_SPEED_UP),
        evidence,
        advice,
    )


CAUSES = (
    KernelCause("double_precision", "Double precision", _double_precision, by_instruction(opcodes=sass.FP64)),
    KernelCause(
        "tensor_cores_unused",
        "Tensor cores unused",
        _no_tensor_cores,
        by_instruction(opcodes=sass.FUSED),
        is_rewrite=True,
    ),
)
