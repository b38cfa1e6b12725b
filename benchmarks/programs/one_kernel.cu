// One kernel with uncoalesced stores, launched five times.
constexpr int N = 4096;

__global__ void transpose(const float* in, float* out) {
  int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y;
  out[x * N + y] = in[y * N + x];
}

int main() {
  float *in, *out;
  cudaMalloc(&in, N * N * sizeof(float));
  cudaMalloc(&out, N * N * sizeof(float));
  for (int i = 0; i < 5; ++i) transpose<<<dim3(N / 32, N / 8), dim3(32, 8)>>>(in, out);
  return cudaDeviceSynchronize() != cudaSuccess;
}
