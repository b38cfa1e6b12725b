// Spends its time on accesses to global memory or, given an argument, on launches that have almost none.
#include <initializer_list>

constexpr int N = 1 << 26, SIDE = 1024;

__global__ void add(const float* x, const float* y, float* sum) {
  int i = blockIdx.x * 256 + threadIdx.x;
  sum[i] = x[i] + y[i];
}

__global__ void copy(const float4* x, float4* out) {
  int i = blockIdx.x * 256 + threadIdx.x;
  out[i] = x[i];
}

__global__ void matmul(const float* a, const float* b, float* c) {
  int row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x;
  float total = 0;
  for (int k = 0; k < SIDE; ++k) total += a[row * SIDE + k] * b[k * SIDE + column];
  c[row * SIDE + column] = total;
}

int main(int count, char**) {
  float *x, *y, *out;
  for (float** buffer : {&x, &y, &out}) cudaMalloc(buffer, N * sizeof(float));
  if (count > 1) {
    for (int repeat = 0; repeat < 5000; ++repeat) add<<<4, 256>>>(x, y, out);
  } else {
    for (int repeat = 0; repeat < 20; ++repeat) {
      add<<<N / 256, 256>>>(x, y, out);
      copy<<<N / 1024, 256>>>(reinterpret_cast<float4*>(x), reinterpret_cast<float4*>(out));
    }
    for (int repeat = 0; repeat < 2; ++repeat) matmul<<<dim3(SIDE / 16, SIDE / 16), dim3(16, 16)>>>(x, y, out);
  }
  return cudaDeviceSynchronize() != cudaSuccess;
}
