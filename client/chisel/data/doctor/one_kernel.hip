// Launches one empty kernel for `chisel doctor`.
#include <hip/hip_runtime.h>

__global__ void chisel_doctor() {}

int main() {
  chisel_doctor<<<1, 64>>>();
  return hipDeviceSynchronize();
}
