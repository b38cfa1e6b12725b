// A shared library for hip_vector_add_test.py. Build it on a Linux machine with:
//
//     hipcc -O3 --offload-arch=gfx942 -shared -fPIC -o examples/libvector_add_hip.so examples/vector_add_hip.hip

#include "hip_check.h"

__global__ void add_in_place(float* total, const float* other, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) total[i] += other[i];
}

extern "C" void vector_add(const float* a, const float* b, float* out, int n) {
  const size_t bytes = n * sizeof(float);
  float *total, *other;
  HIP_CHECK(hipMalloc(&total, bytes));
  HIP_CHECK(hipMalloc(&other, bytes));
  HIP_CHECK(hipMemcpy(total, a, bytes, hipMemcpyHostToDevice));
  HIP_CHECK(hipMemcpy(other, b, bytes, hipMemcpyHostToDevice));
  add_in_place<<<(n + 255) / 256, 256>>>(total, other, n);
  HIP_CHECK(hipMemcpy(out, total, bytes, hipMemcpyDeviceToHost));
  HIP_CHECK(hipFree(total));
  HIP_CHECK(hipFree(other));
}
