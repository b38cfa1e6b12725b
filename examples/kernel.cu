// SAXPY over 16 million floats. Profile the source, and chisel compiles it on the target:
//
//     chisel profile -f examples/kernel.cu
//
// Or build it yourself on a Linux machine and send the binary:
//
//     nvcc -O3 -lineinfo -arch=sm_90 -o examples/kernel.out examples/kernel.cu
//     chisel profile --nsys="--trace=cuda --cuda-memory-usage=true" -f examples/kernel.out "./kernel.out"

#include <cstdio>
#include <vector>

#include "cuda_check.cuh"

__global__ void saxpy(float scale, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += scale * x[i];
}

int main() {
  const int n = 1 << 24, steps = 10, threads = 256;
  const size_t bytes = n * sizeof(float);
  std::vector<float> host(n, 1.0f);
  float *x, *y;
  CUDA_CHECK(cudaMalloc(&x, bytes));
  CUDA_CHECK(cudaMalloc(&y, bytes));
  CUDA_CHECK(cudaMemcpy(x, host.data(), bytes, cudaMemcpyHostToDevice));
  CUDA_CHECK(cudaMemset(y, 0, bytes));
  for (int step = 0; step < steps; ++step) saxpy<<<(n + threads - 1) / threads, threads>>>(2.0f, x, y, n);
  CUDA_CHECK(cudaGetLastError());
  CUDA_CHECK(cudaMemcpy(host.data(), y, bytes, cudaMemcpyDeviceToHost));
  std::printf("y[last] = %g, expected %d\n", host.back(), 2 * steps);
  return host.back() == 2 * steps ? 0 : 1;
}
