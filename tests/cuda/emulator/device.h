#pragma once

// What the emulator's parts ask of each other.

#include <cuda_runtime.h>

#include <functional>
#include <string_view>

namespace burnish::emulator {

// For what a real GPU would answer with a wrong result, a hang or a lost context.
[[noreturn]] void fault(std::string_view message);

bool is_device_memory(const void* start, size_t bytes);

// Work waits in its stream until the host waits for it. Only then can device memory be touched.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);

// A place in a stream: after so many pieces of work.
struct StreamPoint {
  cudaStream_t stream = nullptr;
  int64_t count = 0;
};

StreamPoint end_of(cudaStream_t stream);
// Whether what goes into `stream` from now on is sure to run after that place.
bool follows(cudaStream_t stream, StreamPoint point);

int current_gpu();

// For dlsym. Null if there is none of that name.
void* nccl_function(std::string_view name);

// Sets the error for cudaGetLastError if the launch breaks a limit.
void launch(const void* kernel, dim3 blocks, int threads, size_t shared_bytes, cudaStream_t stream,
            std::function<void()> thread);

void run_grid(dim3 blocks, int threads, size_t shared_bytes, const std::function<void()>& thread);

// ---- Within a kernel

void* block_memory();
void barrier();
uint64_t shuffle(uint64_t value, int source_lane);
void multiply_fragments(bool is_bf16, float* c, const uint32_t* a, const uint32_t* b);
void load_fragments(bool transposed, uint32_t* matrices, const void* row);
void start_async_copy(uint4* shared, uint4 value);
void finish_async_copies();

}  // namespace burnish::emulator
