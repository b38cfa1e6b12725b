// Two ways to multiply square matrices: one reads global memory badly, one stages tiles.
//
//     chisel profile -f examples/matmul.cu --host NAME

#include <cmath>
#include <cstdio>
#include <vector>

#include "cuda_check.cuh"

constexpr int kSize = 2048;
constexpr int kTile = 32;
constexpr int kRepeats = 5;

// Neighbouring threads take neighbouring rows, so each load of `a` touches 32 cache lines.
__global__ void matmul_naive(const float* a, const float* b, float* c, int n) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  int col = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0.0f;
  for (int k = 0; k < n; ++k) {
    sum += a[row * n + k] * b[k * n + col];
  }
  c[row * n + col] = sum;
}

// Neighbouring threads take neighbouring columns, and a block shares each tile it loads.
template <int Tile>
__global__ void matmul_tiled(const float* a, const float* b, float* c, int n) {
  __shared__ float a_tile[Tile][Tile];
  __shared__ float b_tile[Tile][Tile];
  int col = blockIdx.x * Tile + threadIdx.x;
  int row = blockIdx.y * Tile + threadIdx.y;
  float sum = 0.0f;
  for (int start = 0; start < n; start += Tile) {
    a_tile[threadIdx.y][threadIdx.x] = a[row * n + start + threadIdx.x];
    b_tile[threadIdx.y][threadIdx.x] = b[(start + threadIdx.y) * n + col];
    __syncthreads();
    for (int k = 0; k < Tile; ++k) {
      sum += a_tile[threadIdx.y][k] * b_tile[k][threadIdx.x];
    }
    __syncthreads();
  }
  c[row * n + col] = sum;
}

// Compares the diagonal of the GPU's product with the same sums on the CPU.
bool diagonal_matches(const std::vector<float>& a, const std::vector<float>& b, const float* device_c) {
  std::vector<float> c(a.size());
  CUDA_CHECK(cudaMemcpy(c.data(), device_c, c.size() * sizeof(float), cudaMemcpyDeviceToHost));
  for (int i = 0; i < kSize; ++i) {
    double expected = 0.0;
    for (int k = 0; k < kSize; ++k) expected += double(a[i * kSize + k]) * b[k * kSize + i];
    if (std::fabs(c[i * kSize + i] - expected) > 1e-3 * std::fabs(expected)) return false;
  }
  return true;
}

int main() {
  std::vector<float> a(kSize * kSize), b(kSize * kSize);
  for (size_t i = 0; i < a.size(); ++i) {
    a[i] = float(i % 13 + 1) / 13.0f;
    b[i] = float(i % 7 + 1) / 7.0f;
  }
  size_t bytes = a.size() * sizeof(float);
  float *device_a, *device_b, *device_c;
  CUDA_CHECK(cudaMalloc(&device_a, bytes));
  CUDA_CHECK(cudaMalloc(&device_b, bytes));
  CUDA_CHECK(cudaMalloc(&device_c, bytes));
  CUDA_CHECK(cudaMemcpy(device_a, a.data(), bytes, cudaMemcpyHostToDevice));
  CUDA_CHECK(cudaMemcpy(device_b, b.data(), bytes, cudaMemcpyHostToDevice));

  dim3 block(kTile, kTile), grid(kSize / kTile, kSize / kTile);
  for (int i = 0; i < kRepeats; ++i) matmul_naive<<<grid, block>>>(device_a, device_b, device_c, kSize);
  CUDA_CHECK(cudaGetLastError());
  bool naive_ok = diagonal_matches(a, b, device_c);

  CUDA_CHECK(cudaMemset(device_c, 0, bytes));
  for (int i = 0; i < kRepeats; ++i) matmul_tiled<kTile><<<grid, block>>>(device_a, device_b, device_c, kSize);
  CUDA_CHECK(cudaGetLastError());
  bool tiled_ok = diagonal_matches(a, b, device_c);

  std::printf("%d x %d: naive %s, tiled %s\n", kSize, kSize, naive_ok ? "ok" : "WRONG", tiled_ok ? "ok" : "WRONG");
  return naive_ok && tiled_ok ? 0 : 1;
}
