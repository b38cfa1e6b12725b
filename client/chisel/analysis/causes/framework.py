"""Causes in how a program uses its framework and libraries. Each is summed over all the kernels that it affects."""

import re
from collections.abc import Callable

from chisel.analysis import source_lines
from chisel.analysis.causes.base import TimelineCause
from chisel.analysis.timeline import kernel_kinds
from chisel.analysis.timeline.gpu_time import GpuTime
from chisel.analysis.timeline.kernel_kinds import JAX, PYTORCH
from chisel.model.profile import Finding, Source
from chisel.model.units import percent

_LEAST_SHARE = 0.1  # of the kernel time
_LEAST_OF_THE_STEP = 0.005
_LEAST_FOR_FUSION = 0.15  # every eager program has some, and compiling has its costs
_LEAST_FOR_LAYOUTS = 0.05  # the kernels around them get faster too
_FP32 = re.compile(r"simt_sgemm|_sgemm|^sgemm_|scudnn|f32f32_f32f32_f32|implicit_convolve_sgemm|^Cijk_\w+?_(SB|S_B)_")
_TF32 = re.compile(r"tf32|tensorop_s1688(gemm|fprop|[wd]grad)_(?!f16|bf16)|^nvjet_(sm\d+_)?sss")
_MISALIGNED = re.compile(r"(tensorop|wmma)\w*_align[12]\b")
_GRAPH = re.compile(r"Torch-Compiled Region: (\d+)/")
_AUTOCAST = 'Wrap the forward pass in torch.autocast("cuda", torch.bfloat16)'


def _is_product(name: str, *patterns: re.Pattern[str]) -> bool:
    is_product = kernel_kinds.category(name) in (kernel_kinds.GEMM, kernel_kinds.CONVOLUTION)
    return is_product and any(pattern.search(name) for pattern in patterns)


def _time_ns(time: GpuTime, pattern: re.Pattern[str]) -> int:
    return sum(time_ns for name, time_ns in time.kernels_ns.items() if _is_product(name, pattern))


def _matters(time: GpuTime, time_ns: float, least_share: float = _LEAST_SHARE) -> bool:
    """Only a framework's program counts. A CUDA program that calls cuBLAS has chosen its types on purpose."""
    least_ns = max(1, least_share * time.kernels_ns.total(), _LEAST_OF_THE_STEP * time.whole_ns)
    return bool(time.loop and time.framework and time_ns >= least_ns)


def _gain(time: GpuTime, precision: str) -> float:
    """The share of a product's time that half precision could save, by the GPU's peaks."""
    rates = time.peaks.flops_per_s if time.peaks else {}
    if precision in rates and "tensor_fp16" in rates:
        return max(0.0, 1 - rates[precision] / rates["tensor_fp16"])
    return 0.5 if precision == "tensor_tf32" else 1.0


def _full_precision(time: GpuTime) -> Finding | None:
    fp32_ns, tf32_ns = _time_ns(time, _FP32), _time_ns(time, _TF32)
    saving_ns = round(fp32_ns * _gain(time, "fp32") + tf32_ns * _gain(time, "tensor_tf32"))
    if not _matters(time, saving_ns):
        return None
    advice = _AUTOCAST if time.framework == PYTORCH else "Cast the inputs and weights to jnp.bfloat16"
    if time.is_within("transformers/trainer.py"):
        advice = "Pass bf16=True to TrainingArguments"
    elif source_lines.mentions(r"(?m)^(import|from) (pytorch_)?lightning\b", time.sources):
        advice = 'Pass precision="bf16-mixed" to the Trainer'
    elif time.is_within("transformers/generation/"):
        advice = "Load the model with dtype=torch.bfloat16"
    if fp32_ns < tf32_ns:
        evidence = f"Matrix products and convolutions on 32-bit floats take {time.describe(fp32_ns + tf32_ns)}."
        evidence += " They use TF32, at half the rate of bfloat16."
        advice += ". That also halves the bytes that the other kernels move."
    else:
        evidence = f"Matrix products in fp32 take {time.describe(fp32_ns)}"
        evidence += f", and those in TF32 {time.describe(tf32_ns)}." if tf32_ns > _LEAST_SHARE * fp32_ns else "."
        tf32 = 'torch.set_float32_matmul_precision("high")' if time.framework == PYTORCH else "the default precision"
        advice += f", or allow TF32 with {tf32}."
    return Finding("full_precision_matmul", evidence, f"{advice} Results change by rounding.", saving_ns)


def _misaligned(time: GpuTime) -> Finding | None:
    if not _matters(time, time_ns := _time_ns(time, _MISALIGNED), _LEAST_FOR_LAYOUTS):
        return None
    evidence = f"Matrix products with a dimension that is no multiple of 8 take {time.describe(time_ns)}."
    evidence += " For those, the library falls back to kernels that load one or two values at a time."
    named = next((name for kernel, name in time.operators.items() if _is_product(kernel, _MISALIGNED)), None)
    shapes = f" The costliest is {named}." if named else " --torch lists each product's shapes."
    advice = "Pad that dimension to a multiple of 64. It is often the vocabulary or the number of classes."
    return Finding("misaligned_matmul", evidence, f"{advice}{shapes}", time_ns)


def _attention(time: GpuTime) -> Finding | None:
    # A classifier's one softmax also lies between two products: its last, and the first of the next step.
    if not (time.loop and time.attention.count >= 2 * time.loop.steps and _matters(time, time.attention.time_ns)):
        return None
    evidence = (
        "Attention stores its whole matrix of scores. Scaling, masking and normalising that takes "
        f"{time.describe(time.attention.time_ns)}."
    )
    advice = "Replace the two products and the softmax with torch.nn.functional.scaled_dot_product_attention(q, k, v)."
    if source_lines.mentions(r"\bfrom_pretrained\(", time.sources):
        advice = 'Pass attn_implementation="sdpa" to from_pretrained.'
    return Finding("unfused_attention", evidence, advice, time.attention.time_ns)


def _elementwise(time: GpuTime) -> Finding | None:
    if not (time.loop and _matters(time, time.fusible.time_ns, _LEAST_FOR_FUSION)):
        return None
    evidence = (
        f"In each step, {time.fusible.count / time.loop.steps:,.0f} elementwise kernels directly follow another one, "
        f"and each goes through memory again. That takes {time.describe(time.fusible.time_ns)}."
    )
    advice = "Compile the model with torch.compile(model), which fuses them."
    if time.is_within("transformers/trainer.py"):
        advice = "Pass torch_compile=True to TrainingArguments, which fuses them."
    elif time.is_within("transformers/generation/"):
        advice = 'Pass cache_implementation="static" to generate, which then compiles the model and fuses them.'
    if time.is_compiled:
        advice = "They run outside the compiled code. Bring them into it, with the loss if that is where they are."
    return Finding("unfused_elementwise", evidence, advice, time.fusible.time_ns)


def _layouts(time: GpuTime) -> Finding | None:
    if not _matters(time, time_ns := _time_ns(time, kernel_kinds.LAYOUT_CONVERSION), _LEAST_FOR_LAYOUTS):
        return None
    evidence = f"Converting tensors to NHWC for each convolution, and back, takes {time.describe(time_ns)}."
    advice = "Convert the model and each batch once, with .to(memory_format=torch.channels_last)."
    return Finding("layout_conversion", evidence, "Keep images as NHWC." if time.framework == JAX else advice, time_ns)


def _of_graph_breaks(time: GpuTime) -> tuple[str, ...]:
    """A condition on a tensor both breaks the graph and waits for the GPU."""
    broken = {(source.file, source.line) for source, _ in time.lines.graph_breaks} if time.lines else set()
    syncs = time.lines.syncs() if time.lines else {}
    at_breaks = sum(count for source, count in syncs.items() if (source.file, source.line) in broken)
    return "launch_bound", "host_bound", *(["sync_in_loop"] if 2 * at_breaks > sum(syncs.values()) else [])


def _plainly(reason: str) -> str:
    return "a condition on a tensor" if reason.startswith("generic_jump") else reason


def _graph_breaks(time: GpuTime) -> Finding | None:
    """Dynamo numbers each graph that it compiles. Many of them matter only where the host holds the GPU up."""
    graphs = {found[1] for name in time.names_of("operator", "range") if (found := _GRAPH.match(name))}
    idle_ns = sum(time.blames[cause].time_ns for cause in _of_graph_breaks(time) if cause in time.blames)
    breaks = time.lines.graph_breaks if time.lines else []
    if max(len(graphs), len(breaks) + 1) < 4 or not time.loop or idle_ns < _LEAST_FOR_FUSION * time.whole_ns:
        return None
    waits = f"The GPU waits for the host for {percent(idle_ns / time.whole_ns)} of the step."
    if breaks:
        first = "; ".join(f"{source.file}:{source.line} ({_plainly(reason)})" for source, reason in breaks[:3])
        evidence = f"torch.compile breaks its graph in {len(breaks)} places, beginning with {first}. {waits}"
        advice = "Move prints, .item() and conditions on tensors out of the compiled code. fullgraph=True checks that."
        return Finding("graph_break", evidence, advice, idle_ns)
    evidence = f"torch.compile made {len(graphs)} separate graphs, and Python runs between them. {waits}"
    advice = "Run with TORCH_LOGS=graph_breaks for the line and the reason of each break, or pass fullgraph=True."
    return Finding("graph_break", evidence, advice, idle_ns)


def _model_call(wanted: Callable[[str], object]) -> Callable[[GpuTime], Source | None]:
    """These causes are cured where the model is called, and not where their kernels are launched."""
    return lambda time: (
        (time.lines and time.lines.calling_the_model(wanted))
        or source_lines.only_match(r"(?<![\w.])(model|net)\((?!\))", time.sources)
    )


def _misaligned_line(time: GpuTime) -> Source | None:
    return time.lines.of_kernels(lambda name: _is_product(name, _MISALIGNED)) if time.lines else None


def _attention_line(time: GpuTime) -> Source | None:
    if time.lines and time.attention.launches is not None and (found := time.lines.first_of(time.attention.launches)):
        return found
    return source_lines.only_match(r"(?<!log_)\bsoftmax\(", time.sources)


def _compile_line(time: GpuTime) -> Source | None:
    if time.lines and time.lines.graph_breaks:
        return time.lines.graph_breaks[0][0]
    return source_lines.only_match(r"\btorch\.compile\b", time.sources)


_IN_FP32 = _model_call(lambda name: _is_product(name, _FP32, _TF32))
_UNFUSED = _model_call(lambda name: kernel_kinds.category(name) == kernel_kinds.ELEMENTWISE)
_CONVERTED = _model_call(kernel_kinds.LAYOUT_CONVERSION.search)

CAUSES = (
    TimelineCause("full_precision_matmul", "Matrix products run in fp32", _full_precision, _IN_FP32),
    TimelineCause("misaligned_matmul", "Matrix sizes are misaligned", _misaligned, _misaligned_line),
    TimelineCause("unfused_attention", "Attention is written out", _attention, _attention_line),
    TimelineCause("unfused_elementwise", "Elementwise work is not fused", _elementwise, _UNFUSED),
    TimelineCause("layout_conversion", "Layouts are converted", _layouts, _CONVERTED),
    TimelineCause("graph_break", "Graph breaks", _graph_breaks, _compile_line, _of_graph_breaks),
)
