// A plain matrix product in HIP. Profile the source, and chisel compiles it on the target:
//
//     chisel profile -f examples/simple-mm.hip
//
// Or build it yourself on a Linux machine and send the binary:
//
//     hipcc -O3 --offload-arch=gfx942 -o examples/simple-mm examples/simple-mm.hip
//     chisel profile --rocprofv3="--sys-trace" -f examples/simple-mm "./simple-mm"

#include <cstdio>
#include <vector>

#include "hip_check.h"

__global__ void square_matrix(const float* in, float* out, int n) {
  int col = blockIdx.x * blockDim.x + threadIdx.x;
  int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= n || col >= n) return;
  float sum = 0.0f;
  for (int k = 0; k < n; ++k) sum += in[row * n + k] * in[k * n + col];
  out[row * n + col] = sum;
}

int main() {
  const int n = 1024, side = 16;
  std::vector<float> matrix(n * n, 0.5f);
  const size_t bytes = matrix.size() * sizeof(float);
  float *in, *out;
  HIP_CHECK(hipMalloc(&in, bytes));
  HIP_CHECK(hipMalloc(&out, bytes));
  HIP_CHECK(hipMemcpy(in, matrix.data(), bytes, hipMemcpyHostToDevice));
  square_matrix<<<dim3(n / side, n / side), dim3(side, side)>>>(in, out, n);
  HIP_CHECK(hipGetLastError());
  HIP_CHECK(hipMemcpy(matrix.data(), out, bytes, hipMemcpyDeviceToHost));
  std::printf("out[0] = %g, expected %g\n", matrix[0], 0.25 * n);
  return matrix[0] == 0.25f * n ? 0 : 1;
}
