"""The gallery of models. Each has the cause and the line that its first finding must name. These are model-labelled."""

from pathlib import Path

PROGRAMS = Path(__file__).resolve().parents[2] / "examples/pytorch"
MODELS = {
    "gpt2_train": ("full_precision_matmul", 87),
    "moe_train": ("sync_in_loop", 29),
    "resnet_loader": ("data_loading", 44),
    "hf_generate": ("launch_bound", 23),
    "hf_trainer": ("full_precision_matmul", 30),
    "lightning_cache": ("allocation_in_loop", 33),
    "timm_layout": ("layout_conversion", 26),
    "compile_breaks": ("graph_break", 23),
    "compile_shapes": ("recompilation", 37),
    "jax_eager": ("launch_bound", 24),
    "vit_attention": ("unfused_attention", 28),
    "odd_vocabulary": ("misaligned_matmul", 26),
    "eval_items": ("sync_in_loop", 29),
    "healthy_compiled": ("gpu_busy", None),
    "healthy_graph": ("gpu_busy", None),
}
