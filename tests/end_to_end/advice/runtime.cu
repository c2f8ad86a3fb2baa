// The advice for the CUDA runtime. Each function checks a fix, and what the advice says of the unfixed code.
#include <cassert>
#include <cstdint>
#include <cub/cub.cuh>

#define OK(call) assert((call) == cudaSuccess)

constexpr size_t BYTES = 64 << 20;
int *device, *host;
cudaStream_t stream, other;
cudaEvent_t event;

__global__ void add(int *x, int number) { *x += number; }

__global__ void spin() {
    for (long long began = clock64(); clock64() - began < 1000000000;) {}
}

int value() {
    int found;
    OK(cudaDeviceSynchronize());
    OK(cudaMemcpy(&found, device, sizeof found, cudaMemcpyDeviceToHost));
    return found;
}

void reduced_on_the_gpu() {
    int *largest;
    size_t bytes = 0;
    OK(cudaMallocManaged(&largest, sizeof *largest));
    OK(cub::DeviceReduce::Max(nullptr, bytes, device, largest, 1));
    void *scratch;
    OK(cudaMalloc(&scratch, bytes));
    OK(cub::DeviceReduce::Max(scratch, bytes, device, largest, 1));
    int expected = value();
    assert(*largest == expected);
}

void pinned_copies_and_two_streams() {
    *host = 1;
    spin<<<1, 1, 0, stream>>>();
    OK(cudaMemcpyAsync(device, host, BYTES, cudaMemcpyHostToDevice, stream));
    OK(cudaEventRecord(event, stream));
    OK(cudaStreamWaitEvent(other, event));
    add<<<1, 1, 0, other>>>(device, 2);
    OK(cudaMemcpyAsync(host, device, BYTES, cudaMemcpyDeviceToHost, other));
    OK(cudaEventRecord(event, other));
    assert(cudaEventQuery(event) == cudaErrorNotReady && *host == 1);
    OK(cudaEventSynchronize(event));
    assert(*host == 3 && value() == 3);
}

void graph() {
    cudaGraph_t captured;
    cudaGraphExec_t ready;
    int before = value();
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int launch = 0; launch < 10; launch++) add<<<1, 1, 0, stream>>>(device, 1);
    OK(cudaStreamEndCapture(stream, &captured));
    OK(cudaGraphInstantiateWithFlags(&ready, captured, 0));
    for (int run = 0; run < 3; run++) OK(cudaGraphLaunch(ready, stream));
    assert(value() == before + 30);
    assert(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal) == cudaErrorStreamCaptureUnsupported);
}

uint64_t kept_after_a_wait(cudaMemPool_t pool) {
    int *buffer;
    uint64_t kept;
    OK(cudaMallocAsync(&buffer, BYTES, stream));
    OK(cudaFreeAsync(buffer, stream));
    OK(cudaStreamSynchronize(stream));
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &kept));
    return kept;
}

void release_threshold() {
    cudaMemPool_t pool;
    uint64_t everything = UINT64_MAX;
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    assert(kept_after_a_wait(pool) == 0);
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &everything));
    assert(kept_after_a_wait(pool) >= BYTES);
}

int main() {
    OK(cudaMalloc(&device, BYTES));
    OK(cudaMallocHost(&host, BYTES));
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamCreate(&other));
    OK(cudaEventCreate(&event));
    add<<<1, 1>>>(device, 0);  // loading a kernel may wait
    OK(cudaDeviceSynchronize());
    pinned_copies_and_two_streams();
    reduced_on_the_gpu();
    release_threshold();
    graph();
}
