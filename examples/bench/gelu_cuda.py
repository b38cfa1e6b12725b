# /// script
# dependencies = ["torch", "ninja"]
# ///
"""Inline CUDA, in KernelBench's form: chisel bench examples/bench/gelu_cuda.py examples/bench/gelu_problem.py"""

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cstdint>

__global__ void bias_gelu(const float4* x, const float4* bias, float4* out, int64_t count, int width) {
    int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= count) return;
    auto gelu = [](float v) { return 0.5f * v * (1 + erff(v * 0.70710678f)); };
    float4 a = x[i], b = bias[i % width];
    out[i] = {gelu(a.x + b.x), gelu(a.y + b.y), gelu(a.z + b.z), gelu(a.w + b.w)};
}

extern "C" void launch(float4* x, float4* bias, float4* out, int64_t count, int width) {
    bias_gelu<<<(count + 255) / 256, 256>>>(x, bias, out, count, width);
}
"""
BINDING = r"""
extern "C" void launch(void* x, void* bias, void* out, int64_t count, int width);

torch::Tensor bias_gelu(torch::Tensor x, torch::Tensor bias) {
    TORCH_CHECK(x.is_contiguous() && x.scalar_type() == torch::kFloat && bias.numel() % 4 == 0);
    auto out = torch::empty_like(x);
    launch(x.data_ptr(), bias.data_ptr(), out.data_ptr(), x.numel() / 4, bias.numel() / 4);
    return out;
}
"""
extension = load_inline("bias_gelu", cpp_sources=BINDING, cuda_sources=SOURCE, functions=["bias_gelu"])


class ModelNew(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.randn(features))

    def forward(self, x):
        return extension.bias_gelu(x, self.bias)
