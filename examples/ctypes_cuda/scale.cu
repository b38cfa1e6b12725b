// A shared library for main.py. The Makefile builds it.

__global__ void scale_kernel(float* values, float factor, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) values[i] *= factor;
}

// Returns 0, or the CUDA error code.
extern "C" int scale(float* host, float factor, int n) {
  float* device;
  if (cudaError_t status = cudaMalloc(&device, n * sizeof(float))) return status;
  cudaMemcpy(device, host, n * sizeof(float), cudaMemcpyHostToDevice);
  scale_kernel<<<(n + 255) / 256, 256>>>(device, factor, n);
  cudaMemcpy(host, device, n * sizeof(float), cudaMemcpyDeviceToHost);
  cudaFree(device);
  return cudaGetLastError();
}
