// Five access patterns whose counts are known on paper, for `chisel profile --memory -f patterns.cu`.
#include <cstdio>
#include <vector>

#include "../cuda_check.cuh"

constexpr int N = 1 << 22, STRIDE = 16, TABLE = 1 << 12, SIDE = 512, TILE = 32, BINS = 256;

__global__ void streaming(const float* x, const float* y, float* sum) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  sum[i] = x[i] + y[i];
}

__global__ void strided(const float* x, float* column) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  column[i] = x[i * STRIDE];
}

__global__ void gather(const int* index, const float* table, float* picked) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  picked[i] = table[index[i]];
}

__global__ void tiled_matmul(const float* a, const float* b, float* c) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
  float total = 0;
#pragma unroll 1
  for (int k = 0; k < SIDE; k += TILE) {
    left[threadIdx.y][threadIdx.x] = a[row * SIDE + k + threadIdx.x];
    right[threadIdx.y][threadIdx.x] = b[(k + threadIdx.y) * SIDE + column];
    __syncthreads();
    for (int j = 0; j < TILE; ++j) total += left[threadIdx.y][j] * right[j][threadIdx.x];
    __syncthreads();
  }
  c[row * SIDE + column] = total;
}

__global__ void histogram(const int* index, int* bins) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(&bins[index[i] / (TABLE / BINS)], 1);
}

template <class T>
T* on_gpu(int count, T (*value)(int)) {
  std::vector<T> values(count);
  for (int i = 0; i < count; ++i) values[i] = value(i);
  T* pointer;
  CUDA_CHECK(cudaMalloc(&pointer, count * sizeof(T)));
  CUDA_CHECK(cudaMemcpy(pointer, values.data(), count * sizeof(T), cudaMemcpyHostToDevice));
  return pointer;
}

template <class T>
void print_sum(const char* name, const T* pointer, int count) {
  std::vector<T> values(count);
  CUDA_CHECK(cudaMemcpy(values.data(), pointer, count * sizeof(T), cudaMemcpyDeviceToHost));
  double total = 0;
  for (int i = 0; i < count; ++i) total += values[i] * (1.0 + i % 3);
  printf("%s: %.0f\n", name, total);
}

int main() {
  auto small = +[](int i) { return float(i % 7); };
  float* x = on_gpu(N, small);
  float* y = on_gpu(N, small);
  float* table = on_gpu(TABLE, small);
  int* index = on_gpu(N, +[](int i) { return i * 65 % TABLE; });  // each lane in a sector of its own
  int* bins = on_gpu(BINS, +[](int) { return 0; });
  float *out, *spare;
  CUDA_CHECK(cudaMalloc(&out, N * sizeof(float)));
  CUDA_CHECK(cudaMalloc(&spare, N * sizeof(float)));

  for (int repeat = 0; repeat < 4; ++repeat) streaming<<<N / 256, 256>>>(x, y, out);
  print_sum("streaming", out, N);
  strided<<<N / STRIDE / 256, 256>>>(x, out);
  print_sum("strided", out, N / STRIDE);
  gather<<<N / 256, 256>>>(index, table, out);
  print_sum("gather", out, N);
  tiled_matmul<<<dim3(SIDE / TILE, SIDE / TILE), dim3(TILE, TILE)>>>(x, y, out);
  print_sum("tiled_matmul", out, SIDE * SIDE);
  CUDA_CHECK(cudaFree(y));
  histogram<<<N / 256, 256>>>(index, bins);
  print_sum("histogram", bins, BINS);
}
