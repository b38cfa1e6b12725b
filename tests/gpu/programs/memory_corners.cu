// Ways to allocate and to launch that the memory tracer has to tell apart.
#include <cuda_pipeline.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <thread>

constexpr int N = 1 << 16;
__device__ float constants[256];

#define KERNEL(name) __global__ void name(float* data) { data[blockIdx.x * 256 + threadIdx.x] += 1; }
KERNEL(in_graph) KERNEL(in_range) KERNEL(on_managed) KERNEL(on_pinned) KERNEL(on_pool) KERNEL(in_thread)

__global__ void async_copy(const float4* source, float* out) {
    __shared__ float4 tile[256];
    int i = blockIdx.x * 256 + threadIdx.x;
    __pipeline_memcpy_async(tile + threadIdx.x, source + i, sizeof(float4));
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    out[i] = tile[255 - threadIdx.x].x + constants[threadIdx.x];
}

__global__ void uneven(const unsigned char* bytes, float* out) {
    float total = 0;
#pragma unroll 1
    for (int k = 0; k <= blockIdx.x; ++k)
        if (threadIdx.x % 2) total += bytes[k * 32 + threadIdx.x];
    if (threadIdx.x == 1) out[blockIdx.x] = total;
}

__global__ void write_then_read(float* data, float* out) {
    data[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = data[(threadIdx.x + 32) % 64];
}

__global__ void textured(cudaTextureObject_t texture, float* out) { out[threadIdx.x] = tex1Dfetch<float>(texture, threadIdx.x); }

int main() {
    float *source, *out, *managed, *pinned, *pooled, *other;
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(&source, 16 * N);
    cudaMalloc(&out, 4 * N);
    cudaMalloc(&other, 4 * N);
    cudaMallocManaged(&managed, 4 * N);
    cudaMallocHost(&pinned, 4 * N);
    cudaMemset(source, 0, 16 * N);
    cudaMemset(other, 0, 4 * N);
    cudaMallocAsync(&pooled, 4 * N, stream);
    on_pool<<<N / 256, 256, 0, stream>>>(pooled);
    cudaFreeAsync(pooled, stream);
    on_managed<<<N / 256, 256>>>(managed);
    on_pinned<<<N / 256, 256>>>(pinned);
    async_copy<<<N / 256, 256>>>(reinterpret_cast<float4*>(source), out);
    uneven<<<8, 32>>>(reinterpret_cast<unsigned char*>(source), out);
    write_then_read<<<1, 64>>>(source, out);

    cudaResourceDesc resource{cudaResourceTypeLinear};
    resource.res.linear = {source, cudaCreateChannelDesc<float>(), 4 * N};
    cudaTextureDesc description{};
    cudaTextureObject_t texture;
    cudaCreateTextureObject(&texture, &resource, &description, nullptr);
    textured<<<1, 32>>>(texture, out);
    cudaDeviceSynchronize();

    cudaGraph_t graph;
    cudaGraphExec_t instance;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    in_graph<<<N / 256, 256, 0, stream>>>(other);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&instance, graph);
    for (int repeat = 0; repeat < 3; ++repeat) cudaGraphLaunch(instance, stream);
    cudaStreamSynchronize(stream);

    in_range<<<N / 256, 256>>>(other);
    nvtxRangePushA("wanted");
    in_range<<<N / 256, 256>>>(other);
    nvtxRangePop();
    cudaDeviceSynchronize();

    auto loop = [](float* data) {
        for (int repeat = 0; repeat < 50; ++repeat) in_thread<<<N / 256, 256, 0, cudaStreamPerThread>>>(data);
        cudaStreamSynchronize(cudaStreamPerThread);
    };
    std::thread first(loop, other), second(loop, out);
    first.join(), second.join();
    cudaMemcpy(pinned, other, 4, cudaMemcpyDeviceToHost);
    printf("%.0f %s\n", *pinned, cudaGetErrorName(cudaGetLastError()));
}
