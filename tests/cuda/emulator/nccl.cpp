// NCCL between the processes of one machine, through shared memory. Its work waits in a stream like any
// other, and it faults on what NVIDIA's guide says would hang or corrupt.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "backends/cuda/nccl_interface.h"
#include "base/dtype.h"
#include "cuda/emulator/device.h"
#include "cuda/emulator/machine.h"

namespace burnish::nccl {

struct Call {
  size_t count = 0;
  Type type = 0;
  int root = 0;  // -1 for a sum

  bool operator==(const Call&) const = default;
};

// All zero at first.
struct Meeting {
  struct Seat {
    int gpu;
    Call call;
    std::array<std::byte, 1 << 20> bytes;
  };

  std::atomic<int64_t> arrivals;
  std::array<Seat, 8> seats;
};

struct State {
  Meeting* meeting = nullptr;
  int ranks = 0;
  int rank = 0;
  int gpu = 0;
  int64_t meetings = 0;
  bool is_aborted = false;

  // As a real one does, it waits for ever for a rank that does not come.
  void meet() {
    ++meeting->arrivals;
    for (++meetings; meeting->arrivals < meetings * ranks;) usleep(50);
  }
};

}  // namespace burnish::nccl

namespace burnish::emulator {
namespace {

constexpr nccl::Result kNcclSystemError = 2;
constexpr nccl::Result kNcclInvalidArgument = 4;

// The latest call of any communicator.
struct {
  nccl::Handle handle = nullptr;
  StreamPoint end;
} latest_call;

DType type_of(nccl::Type type) {
  return type == nccl::kUint8      ? DType::kU8
         : type == nccl::kFloat16  ? DType::kF16
         : type == nccl::kBfloat16 ? DType::kBf16
                                   : DType::kF32;
}

// Rounded after each rank, as in a ring.
void add_seats(const nccl::State& state, const nccl::Call& call, std::byte* to) {
  const DType type = type_of(call.type);
  std::vector<float> sum(call.count);
  std::vector<float> values(call.count);
  for (int rank = 0; rank < state.ranks; ++rank) {
    widen(type, state.meeting->seats[rank].bytes.data(), values);
    for (size_t i = 0; i < call.count; ++i) {
      sum[i] += values[i];
      const uint16_t half = type == DType::kBf16 ? to_bf16(sum[i]) : to_f16(sum[i]);
      std::memcpy(to + i * size_of(type), type == DType::kF32 ? static_cast<const void*>(&sum[i]) : &half,
                  size_of(type));
    }
    widen(type, to, sum);
  }
}

nccl::Result enqueue_call(const void* from, void* to, nccl::Call call, nccl::Handle handle,
                          cudaStream_t stream) {
  const size_t bytes = call.count * size_of(type_of(call.type));
  if (!is_device_memory(from, bytes) || !is_device_memory(to, bytes) || call.root >= handle->ranks)
    return kNcclInvalidArgument;
  if (bytes > sizeof handle->meeting->seats[0].bytes)
    fault("a collective is too large for the emulated NCCL");
  if (current_gpu() != handle->gpu) fault("NCCL was called with another GPU current than its communicator's");
  if (latest_call.handle != nullptr && latest_call.handle != handle && !follows(stream, latest_call.end))
    fault("two NCCL communicators may be at work at once");
  const cudaError_t status = enqueue(stream, [=] {
    if (handle->is_aborted) return;
    auto& seats = handle->meeting->seats;
    seats[handle->rank].call = call;
    std::memcpy(seats[handle->rank].bytes.data(), from, bytes);
    handle->meet();
    if (seats[0].call != call) fault("the ranks made different NCCL calls");
    call.root < 0 ? add_seats(*handle, call, static_cast<std::byte*>(to))
                  : static_cast<void>(std::memcpy(to, seats[call.root].bytes.data(), bytes));
    handle->meet();
  });
  latest_call = {handle, end_of(stream)};
  return status == cudaSuccess ? nccl::kSuccess : kNcclInvalidArgument;
}

nccl::Result get_version(int* version) {
  *version = machine().nccl_version;
  return nccl::kSuccess;
}

const char* get_error_string(nccl::Result /*result*/) { return "an emulated error"; }
const char* get_last_error(nccl::Handle /*handle*/) { return "with no more to say"; }

nccl::Result get_unique_id(nccl::UniqueId* id) {
  static int made = 0;
  fmt::format_to(id->bytes, "/burnish-nccl-{}-{}{}", getpid(), made++, '\0');
  return nccl::kSuccess;
}

nccl::Result comm_init_rank(nccl::Handle* handle, int ranks, nccl::UniqueId id, int rank) {
  if (rank < 0 || rank >= ranks || ranks > 8) return kNcclInvalidArgument;
  const char* connects_late = std::getenv("NCCL_RUNTIME_CONNECT");
  if (connects_late == nullptr || *connects_late != '0') fault("NCCL would take memory after the plan");
  const int file = shm_open(id.bytes, O_RDWR | O_CREAT, 0600);
  if (file < 0 || ftruncate(file, sizeof(nccl::Meeting)) != 0) return kNcclSystemError;
  void* memory = mmap(nullptr, sizeof(nccl::Meeting), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  nccl::State& state =
      *(*handle = new nccl::State{static_cast<nccl::Meeting*>(memory), ranks, rank, current_gpu()});
  state.meeting->seats[rank].gpu = state.gpu;
  state.meet();
  if (rank == 0) shm_unlink(id.bytes);
  for (int other = 0; other < rank; ++other) {
    if (state.meeting->seats[other].gpu == state.gpu) fault("two ranks of an NCCL communicator have one GPU");
  }
  return nccl::kSuccess;
}

nccl::Result comm_get_async_error(nccl::Handle /*handle*/, nccl::Result* error) {
  *error = machine().nccl_calls_left-- == 0 ? kNcclSystemError : nccl::kSuccess;
  return nccl::kSuccess;
}

// Work that is still queued keeps the state, so that is never freed.
nccl::Result comm_destroy(nccl::Handle handle) {
  static std::vector<nccl::Handle>& kept = *new std::vector<nccl::Handle>;
  kept.push_back(handle);
  return nccl::kSuccess;
}

nccl::Result comm_abort(nccl::Handle handle) {
  handle->is_aborted = true;
  return comm_destroy(handle);
}

nccl::Result all_reduce(const void* from, void* to, size_t count, nccl::Type type, nccl::Reduction reduction,
                        nccl::Handle handle, cudaStream_t stream) {
  if (reduction != nccl::kSum || type == nccl::kUint8) return kNcclInvalidArgument;
  return enqueue_call(from, to, {count, type, -1}, handle, stream);
}

nccl::Result broadcast(const void* from, void* to, size_t count, nccl::Type type, int root,
                       nccl::Handle handle, cudaStream_t stream) {
  return root < 0 ? kNcclInvalidArgument : enqueue_call(from, to, {count, type, root}, handle, stream);
}

// The type holds each function to the backend's idea of it.
template <typename Function>
void* exported(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

void* nccl_function(std::string_view name) {
  if (name == "ncclGetVersion") return exported<nccl::GetVersion>(get_version);
  if (name == "ncclGetErrorString") return exported<nccl::GetErrorString>(get_error_string);
  if (name == "ncclGetLastError") return exported<nccl::GetLastError>(get_last_error);
  if (name == "ncclGetUniqueId") return exported<nccl::GetUniqueId>(get_unique_id);
  if (name == "ncclCommInitRank") return exported<nccl::CommInitRank>(comm_init_rank);
  if (name == "ncclCommGetAsyncError") return exported<nccl::CommGetAsyncError>(comm_get_async_error);
  if (name == "ncclCommDestroy") return exported<nccl::CommDestroy>(comm_destroy);
  if (name == "ncclCommAbort") return exported<nccl::CommAbort>(comm_abort);
  if (name == "ncclAllReduce") return exported<nccl::AllReduce>(all_reduce);
  if (name == "ncclBroadcast") return exported<nccl::Broadcast>(broadcast);
  return nullptr;
}

}  // namespace burnish::emulator
