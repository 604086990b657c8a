// The CUDA runtime: its errors, its limits, streams that run late, and memory that the host cannot touch.

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "cuda/emulator/device.h"
#include "cuda/emulator/machine.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" [[gnu::weak]] void __asan_poison_memory_region(const void* start, size_t bytes);
extern "C" [[gnu::weak]] void __asan_unpoison_memory_region(const void* start, size_t bytes);

struct CUgraph_st {
  std::vector<std::function<void()>> work;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUevent_st : burnish::emulator::StreamPoint {};

struct CUstream_st {
  std::deque<std::function<void()>> waiting;
  int64_t started = 0;                      // pieces of work that have left `waiting`
  std::map<cudaStream_t, int64_t> awaited;  // how far into other streams it has been told to wait
  std::optional<CUgraph_st> capture;
  bool capture_is_broken = false;
};
// NOLINTEND(readability-identifier-naming)

namespace burnish::emulator {
namespace {

constexpr size_t kGuardBytes = 64 << 10;  // after each allocation
constexpr size_t kSharedBytesUnasked = 48 << 10;

struct Runtime {
  cudaError_t last_error = cudaSuccess;
  int gpu = 0;
  std::map<std::byte*, size_t> allocations;
  std::vector<cudaStream_t> streams;
  std::map<const void*, size_t> granted_shared_bytes;
} runtime;

cudaError_t fail(cudaError_t error) { return runtime.last_error = error; }

cudaError_t planted_failure(std::string_view function) {
  const auto error = static_cast<cudaError_t>(machine().failure_of(function));
  return error == cudaSuccess ? error : fail(error);
}

cudaError_t driver_status() {
  if (machine().driver_version / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  return machine().gpus == 0 ? cudaErrorNoDevice : cudaSuccess;
}

void set_access(const void* start, size_t bytes, int protection) {
  const size_t into_page = reinterpret_cast<uintptr_t>(start) % getpagesize();
  mprotect(static_cast<std::byte*>(const_cast<void*>(start)) - into_page, into_page + bytes, protection);
}

void set_access(int protection) {
  for (const auto& [start, bytes] : runtime.allocations) set_access(start, bytes, protection);
}

// While a stream is being captured, whatever waits or allocates is refused, and spoils the capture.
bool breaks_a_capture() {
  bool broke = false;
  for (CUstream_st* stream : runtime.streams)
    broke |= stream->capture_is_broken |= stream->capture.has_value();
  return broke;
}

void run_to(StreamPoint point) {
  while (point.stream->started < point.count) {
    const std::function<void()> work = std::move(point.stream->waiting.front());
    point.stream->waiting.pop_front();
    ++point.stream->started;
    work();
  }
}

cudaError_t wait_for(cudaStream_t stream) {
  if (breaks_a_capture()) return fail(cudaErrorStreamCaptureUnsupported);
  ++counts().host_waits;
  if (stream->waiting.empty()) return cudaSuccess;
  set_access(PROT_READ | PROT_WRITE);
  run_to(end_of(stream));
  set_access(PROT_NONE);
  return cudaSuccess;
}

bool is_stream(cudaStream_t stream) {
  return std::count(runtime.streams.begin(), runtime.streams.end(), stream) > 0;
}

}  // namespace

// From the programming guide's table of compute capabilities.
uint64_t Machine::most_shared_bytes() const {
  return (architecture == 75                         ? 64
          : architecture == 80 || architecture == 87 ? 163
          : architecture == 90                       ? 227
                                                     : 99)
         << 10;
}

Machine machine_named(std::string_view name) {
  if (name == "sm_75") return {.driver_version = 12040, .gpus = 1, .architecture = 75};
  if (name == "sm_87") return {.driver_version = 12060, .gpus = 1, .architecture = 87, .is_integrated = true};
  if (name == "sm_90") return {.driver_version = 12060, .gpus = 1, .architecture = 90};
  if (name != "server_sm_75" && name != "server_sm_80") return {};
  const char* calls = std::getenv("BURNISH_EMULATED_NCCL_CALLS");
  return {.driver_version = 12060,
          .gpus = 4,
          .architecture = name.ends_with("75") ? 75 : 80,
          .nccl_version = 22809,
          .nccl_calls_left = calls != nullptr ? std::stoi(calls) : -1};
}

Machine& machine() {
  static const char* const name = std::getenv("BURNISH_EMULATED_GPU");
  static Machine instance = machine_named(name != nullptr ? name : "");
  return instance;
}

Counts& counts() {
  static Counts instance;
  return instance;
}

void fault(std::string_view message) {
  fmt::print(stderr, "emulated GPU: {}\n", message);
  std::abort();
}

bool is_device_memory(const void* start, size_t bytes) {
  auto* first = static_cast<std::byte*>(const_cast<void*>(start));
  auto after = runtime.allocations.upper_bound(first);
  return after != runtime.allocations.begin() &&
         first + bytes <= std::prev(after)->first + std::prev(after)->second;
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  if (!is_stream(stream)) return fail(cudaErrorInvalidResourceHandle);
  if (!stream->capture) ++counts().launches;
  stream->capture ? stream->capture->work.push_back(std::move(work))
                  : stream->waiting.push_back(std::move(work));
  return cudaSuccess;
}

StreamPoint end_of(cudaStream_t stream) { return {stream, stream->started + std::ssize(stream->waiting)}; }

bool follows(cudaStream_t stream, StreamPoint point) {
  return stream == point.stream || point.stream->started >= point.count ||
         stream->awaited[point.stream] >= point.count;
}

int current_gpu() { return runtime.gpu; }

void launch(const void* kernel, dim3 blocks, int threads, size_t shared_bytes, cudaStream_t stream,
            std::function<void()> thread) {
  const auto granted = runtime.granted_shared_bytes.find(kernel);
  if (planted_failure("cudaLaunchKernel") != cudaSuccess) return;
  if (!machine().has_machine_code) {
    fail(cudaErrorNoKernelImageForDevice);
  } else if (threads < 1 || threads > 1024 || blocks.x - 1 >= INT32_MAX || blocks.y - 1 >= 65535 ||
             blocks.z - 1 >= 65535) {
    fail(cudaErrorInvalidConfiguration);
  } else if (shared_bytes >
             (granted != runtime.granted_shared_bytes.end() ? granted->second : kSharedBytesUnasked)) {
    fail(cudaErrorInvalidValue);
  } else {
    enqueue(stream, [=, body = std::move(thread)] { run_grid(blocks, threads, shared_bytes, body); });
  }
}

}  // namespace burnish::emulator

using namespace burnish::emulator;

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    default: return "an emulated error";
  }
}

cudaError_t cudaGetLastError() { return std::exchange(runtime.last_error, cudaSuccess); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = machine().driver_version;
  return cudaSuccess;
}

// On failure the count is left unwritten.
cudaError_t cudaGetDeviceCount(int* count) {
  if (driver_status() != cudaSuccess) return driver_status();
  *count = machine().gpus;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (driver_status() != cudaSuccess) return driver_status();
  if (device < 0 || device >= machine().gpus) return fail(cudaErrorInvalidDevice);
  runtime.gpu = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const Machine& gpu = machine();
  *properties = {"Emulated GPU",
                 gpu.memory_bytes,
                 gpu.architecture / 10,
                 gpu.architecture % 10,
                 gpu.is_integrated,
                 8,
                 gpu.reads_pageable_memory,
                 device};
  return cudaSetDevice(device);
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  if (breaks_a_capture()) return fail(cudaErrorStreamCaptureUnsupported);
  if (machine().refusals_left-- > 0 || counts().allocated_bytes + bytes > machine().memory_bytes) {
    return fail(cudaErrorMemoryAllocation);
  }
  const int sharing = machine().hides_resident_memory ? MAP_SHARED : MAP_PRIVATE;
  auto* start =
      static_cast<std::byte*>(mmap(nullptr, bytes + kGuardBytes, PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0));
  madvise(start, bytes, MADV_HUGEPAGE);  // which makes each change of access cheap
  std::memset(start, 0xff, bytes);
  if (sharing == MAP_SHARED) madvise(start, bytes, MADV_DONTNEED);  // shared pages keep their contents
  mprotect(start, bytes + kGuardBytes, PROT_NONE);
  if (__asan_poison_memory_region != nullptr) __asan_poison_memory_region(start + bytes, kGuardBytes);
  runtime.allocations[start] = bytes;
  ++counts().allocations;
  counts().allocated_bytes += bytes;
  *pointer = start;
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  if (pointer == nullptr) return cudaSuccess;
  for (CUstream_st* stream : runtime.streams) {
    if (const cudaError_t error = wait_for(stream); error != cudaSuccess) return error;
  }
  const auto allocation = runtime.allocations.extract(static_cast<std::byte*>(pointer));
  if (allocation.empty()) fault("cudaFree of what cudaMalloc did not give");
  const size_t bytes = allocation.mapped();
  if (__asan_unpoison_memory_region != nullptr)
    __asan_unpoison_memory_region(allocation.key() + bytes, kGuardBytes);
  munmap(pointer, bytes + kGuardBytes);
  counts().allocated_bytes -= bytes;
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  if (breaks_a_capture()) return fail(cudaErrorStreamCaptureUnsupported);
  *pointer = std::memset(std::malloc(bytes), 0xff, bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* pointer) {
  std::free(pointer);
  return cudaSuccess;
}

// An integrated GPU counts the page cache as used, and here that is always full.
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = machine().memory_bytes;
  *free = machine().is_integrated ? 0 : *total - counts().allocated_bytes;
  return cudaSuccess;
}

// The host's memory is pageable, so the runtime waits, unless the GPU can reach such memory itself.
cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool to_device = kind == cudaMemcpyHostToDevice;
  if (!is_device_memory(to_device ? target : source, bytes) ||
      is_device_memory(to_device ? source : target, 1)) {
    return fail(cudaErrorInvalidValue);
  }
  if (!is_stream(stream)) return fail(cudaErrorInvalidResourceHandle);
  if (machine().reads_pageable_memory && !stream->capture) {
    stream->waiting.emplace_back([=] { std::memcpy(target, source, bytes); });
    return cudaSuccess;
  }
  if (const cudaError_t error = wait_for(stream); error != cudaSuccess) return error;
  set_access(to_device ? target : source, bytes, PROT_READ | PROT_WRITE);
  std::memcpy(target, source, bytes);
  set_access(to_device ? target : source, bytes, PROT_NONE);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  if (const cudaError_t error = planted_failure(__func__); error != cudaSuccess) return error;
  *stream = runtime.streams.emplace_back(new CUstream_st);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const cudaError_t status = cudaStreamSynchronize(stream);
  if (std::erase(runtime.streams, stream) > 0) delete stream;
  return status;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return is_stream(stream) ? wait_for(stream) : fail(cudaErrorInvalidResourceHandle);
}

// Until then the other stream does not run, so work that lacks its wait reads what was there before.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (!is_stream(stream)) return fail(cudaErrorInvalidResourceHandle);
  if (event->stream == nullptr) return cudaSuccess;
  stream->awaited[event->stream] = std::max(stream->awaited[event->stream], event->count);
  return enqueue(stream, [point = StreamPoint(*event)] {
    if (is_stream(point.stream)) run_to(point);
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (!is_stream(stream)) return fail(cudaErrorInvalidResourceHandle);
  *event = {end_of(stream)};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (!is_stream(stream) || stream->capture) return fail(cudaErrorIllegalState);
  stream->capture.emplace();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  if (!is_stream(stream) || !stream->capture) return fail(cudaErrorIllegalState);
  CUgraph_st captured = *std::exchange(stream->capture, std::nullopt);
  *graph = std::exchange(stream->capture_is_broken, false) ? nullptr : new CUgraph_st(std::move(captured));
  return *graph != nullptr ? cudaSuccess : fail(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  ++counts().graphs;
  if (graph == nullptr) return fail(cudaErrorInvalidValue);
  if (const cudaError_t error = planted_failure(__func__); error != cudaSuccess) return error;
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return enqueue(stream, [all = executable->work] {
    for (const auto& work : all) work();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, const void* /*kernel*/) {
  return machine().has_machine_code ? planted_failure(__func__) : fail(cudaErrorNoKernelImageForDevice);
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute /*attribute*/, int value) {
  if (static_cast<uint64_t>(value) > machine().most_shared_bytes()) return fail(cudaErrorInvalidValue);
  runtime.granted_shared_bytes[kernel] = value;
  return cudaSuccess;
}
