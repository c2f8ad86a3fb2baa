// Anti-patterns in CUDA C++, each beside its fix. Their ranges are named PATTERN/CASE and fixed/CASE.
#include <cuda_profiler_api.h>
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <cstdio>
#include <functional>
#include <string>
#include <thread>
#include <vector>

__global__ void spin(float* x, long long ns) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < ns);
  x[threadIdx.x] += 1;
}

constexpr size_t MB = 1 << 20;
float *device[3], *pinned[2];
std::vector<float> pageable(8 * MB, 1);
cudaStream_t side[3], blocking[2];
cudaEvent_t event[2];
cudaGraphExec_t graph;

void work(int us, cudaStream_t stream = 0) { spin<<<1, 32, 0, stream>>>(device[0], us * 1000LL); }

void host(int us) {
  auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(us);
  while (std::chrono::steady_clock::now() < end) {}
}

void event_wait(bool slow) {
  for (int i = 0; i < 80; i++) {
    host(60);
    work(150, side[0]);
    cudaEventRecord(event[0], side[0]);
    if (slow) cudaEventSynchronize(event[0]);
  }
}

void polling(bool slow) {
  for (int i = 0; i < 40; i++) {
    host(100);
    work(80, side[0]);
    while (slow && cudaStreamQuery(side[0]) == cudaErrorNotReady) host(5);
  }
}

void three_stages(bool slow) {
  for (int i = 0; i < 16; i++) {
    cudaMemcpyAsync(device[1], pinned[0], 16 * MB, cudaMemcpyHostToDevice, side[0]);
    cudaEventRecord(event[0], side[0]);
    cudaStreamWaitEvent(side[1], event[0]);
    work(500, side[1]);
    cudaEventRecord(event[1], side[1]);
    cudaStreamWaitEvent(side[2], event[1]);
    cudaMemcpyAsync(pinned[1], device[2], 8 * MB, cudaMemcpyDeviceToHost, side[2]);
    if (slow) cudaDeviceSynchronize();
  }
}

void two_streams(bool slow) {
  for (int i = 0; i < 60; i++) {
    work(200, side[i % 2]);
    if (slow) cudaStreamSynchronize(side[i % 2]);
  }
}

void legacy_stream(bool slow) {
  for (int i = 0; i < 40; i++) {
    host(120);
    work(100, blocking[0]);
    work(150, blocking[1]);
    work(50);
    if (slow) cudaDeviceSynchronize();
  }
}

void deep_queue(bool slow) {
  for (int i = 0; i < 3; i++) {
    host(6000);
    for (int j = 0; j < 1300; j++) work(12, side[0]);
    if (slow) cudaStreamSynchronize(side[0]);
  }
}

void two_threads(bool slow) {
  auto loop = [slow](cudaStream_t stream, int us) {
    for (int i = 0; i < 60; i++) {
      host(100);
      work(us, stream);
      if (slow) cudaStreamSynchronize(stream);
    }
  };
  std::thread first(loop, side[0], 150), second(loop, side[1], 80);
  first.join();
  second.join();
}

void residual(bool slow) {
  for (int i = 0; i < 150; i++) {
    work(25);
    work(10);
    if (slow || i == 149) cudaMemcpy(pageable.data(), device[0], 8, cudaMemcpyDeviceToHost);
    host(15);
  }
}

void download(bool slow) {
  for (int i = 0; i < 8; i++) {
    work(400, side[0]);
    cudaMemcpyAsync(slow ? pageable.data() : pinned[0], device[1], 24 * MB, cudaMemcpyDeviceToHost, side[0]);
  }
}

void upload_beside_kernels(bool slow) {
  for (int i = 0; i < 12; i++) {
    cudaMemcpyAsync(device[1], slow ? pageable.data() : pinned[0], 12 * MB, cudaMemcpyHostToDevice, side[0]);
    cudaEventRecord(event[0], side[0]);
    cudaStreamWaitEvent(side[1], event[0]);
    work(600, side[1]);
  }
}

void there_and_back(bool slow) {
  for (int i = 0; i < 25; i++) {
    if (slow) cudaMemcpy(device[1], pinned[0], 6 * MB, cudaMemcpyHostToDevice);
    work(300);
    if (slow) cudaMemcpy(pinned[0], device[1], 6 * MB, cudaMemcpyDeviceToHost);
  }
}

void scratch(bool slow) {
  for (int i = 0; i < 40; i++) {
    void* buffer;
    if (slow) cudaMalloc(&buffer, 8 * MB);
    work(400);
    if (slow) cudaFree(buffer);
    host(100);
  }
}

void pinned_scratch(bool slow) {
  for (int i = 0; i < 10; i++) {
    float* buffer = pinned[0];
    if (slow) cudaMallocHost(&buffer, 4 * MB);
    cudaMemcpyAsync(device[1], buffer, 4 * MB, cudaMemcpyHostToDevice, side[0]);
    work(700, side[0]);
    if (slow) cudaFreeHost(buffer);
  }
}

void short_kernels(bool slow) {
  if (slow) for (int i = 0; i < 600; i++) work(0, side[0]);
  else cudaGraphLaunch(graph, side[0]);
}

void preparation(bool slow) {
  for (int i = 0; i < 15; i++) {
    if (slow) host(1200);
    work(400);
  }
}

int main() {
  for (auto& each : device) cudaMalloc(&each, 32 * MB);
  for (auto& each : pinned) cudaMallocHost(&each, 32 * MB);
  for (auto& each : side) cudaStreamCreateWithFlags(&each, cudaStreamNonBlocking);
  for (auto& each : blocking) cudaStreamCreate(&each);
  for (auto& each : event) cudaEventCreateWithFlags(&each, cudaEventDisableTiming);
  cudaGraph_t captured;
  cudaStreamBeginCapture(side[0], cudaStreamCaptureModeRelaxed);
  short_kernels(true);
  cudaStreamEndCapture(side[0], &captured);
  cudaGraphInstantiate(&graph, captured);

  struct Pair { std::string pattern, name; std::function<void(bool)> run; };
#define PAIR(pattern, run) {#pattern, #run, run}
  std::vector<Pair> pairs = {
      PAIR(sync_in_loop, event_wait),     PAIR(sync_in_loop, polling),
      PAIR(sync_in_loop, three_stages),   PAIR(sync_in_loop, two_streams),
      PAIR(sync_in_loop, legacy_stream),  PAIR(sync_in_loop, deep_queue),
      PAIR(sync_in_loop, two_threads),    PAIR(readback_in_loop, residual),
      PAIR(pageable_copy, download),      PAIR(pageable_copy, upload_beside_kernels),
      PAIR(round_trip, there_and_back),   PAIR(alloc_in_loop, scratch),
      PAIR(alloc_in_loop, pinned_scratch), PAIR(launch_bound, short_kernels),
      PAIR(host_bound, preparation)};
  for (bool recorded : {false, true}) {
    if (recorded) cudaProfilerStart();
    for (auto& pair : pairs)
      for (bool slow : {true, false}) {
        nvtxRangePushA(((slow ? pair.pattern : "fixed") + "/" + pair.name).c_str());
        pair.run(slow);
        cudaDeviceSynchronize();
        nvtxRangePop();
      }
  }
  cudaProfilerStop();
  return cudaGetLastError() != cudaSuccess;
}
