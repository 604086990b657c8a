#include "backends/cuda/cuda_backend.h"

#include <algorithm>

#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/products.h"
#include "base/machine.h"
#include "base/strings.h"

namespace burnish::cuda {
namespace {

class Graph final : public Recording {
 public:
  Graph(cudaGraphExec_t executable, int gpu, cudaStream_t stream)
      : gpu_(gpu), stream_(stream), executable_(executable, cudaGraphExecDestroy) {}

  void replay() override {
    check(cudaSetDevice(gpu_), "being chosen");
    check(cudaGraphLaunch(executable_.get(), stream_), "starting a graph");
  }

 private:
  int gpu_;
  cudaStream_t stream_;
  Owned<cudaGraphExec_t> executable_;
};

constexpr const char* kMemoryRemedy =
    "Stop the other programs that use it, or set memory_limit to leave them room";

}  // namespace

void refuse_for_memory(const char* doing) {
  cudaGetLastError();  // or the next launch would report this failure as its own
  throw GpuUnavailable(fmt::format("the GPU has too little memory: it ran out while {}", doing),
                       kMemoryRemedy);
}

void refuse_for_scratch(int64_t tokens) {
  throw ResourceError("a pass of {} tokens is too long for this GPU. Lower @data.max_length", tokens);
}

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  if (status == cudaErrorMemoryAllocation) refuse_for_memory(doing);
  throw RunError("the GPU failed while {}: {}. `burnish doctor` tests it", doing, cudaGetErrorString(status));
}

CudaBackend::CudaBackend(Gpu gpu, DType operand_type, int64_t scratch_size) : gpu_(std::move(gpu)) {
  enter();
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  stream_.reset(stream);

  const int64_t for_blas = workspace_bytes(gpu_.architecture);
  const int64_t bytes = for_blas + scratch_size;
  const uint64_t resident = resident_memory();
  const Tensor both{reserve(bytes), DType::kU8, 1, bytes, bytes};
  own_memory_.reset(reinterpret_cast<void*>(both.address));
  // Newer Jetson drivers count what cudaMalloc gives in the process's resident memory, and older ones do not.
  reserved_is_resident_ = gpu_.is_integrated && resident_memory() >= resident + bytes * 3 / 4;
  workspace_ = both.slice_columns(0, for_blas);
  queue_ = {stream,
            operand_type,
            both.slice_columns(for_blas, scratch_size),
            gpu_.reads_pageable_memory,
            gpu_.architecture,
            gpu_.multiprocessors};
}

const Queue& CudaBackend::enter() const {
  check(cudaSetDevice(gpu_.index), "being chosen");
  return queue_;
}

std::string CudaBackend::name() const {
  return gpu_.index == 0 ? "cuda" : fmt::format("cuda:{}", gpu_.index);
}

std::string CudaBackend::description() const {
  return fmt::format("{}, sm_{}, {}", gpu_.name, gpu_.architecture, precision_name(operand_type()));
}

uintptr_t CudaBackend::reserve(size_t bytes) {
  if (bytes == 0) return 0;
  enter();
  void* memory = nullptr;
  cudaError_t status = cudaMalloc(&memory, bytes);
  // A Jetson's driver may give up on memory that the page cache holds, which the host's own requests reclaim.
  if (status == cudaErrorMemoryAllocation && gpu_.is_integrated && bytes <= available_bytes()) {
    reclaim_page_cache(bytes);
    status = cudaMalloc(&memory, bytes);
  }
  cudaGetLastError();  // or the next launch would report a failure here as its own
  if (status == cudaErrorMemoryAllocation) {
    throw GpuUnavailable(fmt::format("{} has too little memory: {} more was refused, of {} in all", gpu_.name,
                                     format_bytes(bytes), format_bytes(gpu_.total_bytes)),
                         kMemoryRemedy);
  }
  check(status, "giving memory");
  reserved_ += bytes;
  return reinterpret_cast<uintptr_t>(memory);
}

// Destructors call this, so a GPU that has failed is not reported again. cudaFree waits for the stream.
void CudaBackend::release(uintptr_t address, size_t bytes) {
  cudaSetDevice(gpu_.index);
  cudaFree(reinterpret_cast<void*>(address));
  reserved_ -= bytes;
}

// With unified addressing, which every 64-bit Linux has, kernels reach pinned memory at the host's address.
uintptr_t CudaBackend::reserve_on_host(size_t bytes) {
  enter();
  void* memory = nullptr;
  if (cudaHostAlloc(&memory, bytes, cudaHostAllocMapped) == cudaSuccess)
    return reinterpret_cast<uintptr_t>(memory);
  cudaGetLastError();
  throw ResourceError(
      "the system refused to pin {} for saved activations. Free some, or lower @data.max_length",
      format_bytes(bytes));
}

void CudaBackend::release_on_host(uintptr_t address, size_t /*bytes*/) {
  cudaSetDevice(gpu_.index);
  cudaStreamSynchronize(queue_.stream);
  cudaFreeHost(reinterpret_cast<void*>(address));
}

// On an integrated GPU, cudaMemGetInfo counts the page cache as used.
uint64_t CudaBackend::available_bytes() const {
  size_t free = available_memory();
  size_t total = 0;
  enter();
  if (!gpu_.is_integrated) check(cudaMemGetInfo(&free, &total), "counting its memory");
  return free - std::min<uint64_t>(free, headroom_bytes(gpu_.is_integrated));
}

// Pinned pages cannot be swapped or moved, so a fifth is left to the system.
uint64_t CudaBackend::available_host_bytes() const {
  return gpu_.is_integrated ? 0 : available_memory() / 5 * 4;
}

// An integrated GPU's context is in the process's resident memory.
uint64_t CudaBackend::held_bytes() const {
  return (reserved_is_resident_ ? 0 : reserved_) + (gpu_.is_integrated ? 0 : kContextBytes);
}

int64_t CudaBackend::saturating_tokens() const { return tokens_to_saturate(gpu_.multiprocessors); }

void CudaBackend::upload(std::span<const std::byte> host, const Tensor& tensor) {
  assert(host.size() == tensor.bytes() && tensor.stride == tensor.columns);
  copy_to_device(enter(), host, tensor.address);
}

void CudaBackend::download(const Tensor& tensor, std::span<std::byte> host) {
  assert(host.size() == tensor.bytes() && tensor.stride == tensor.columns);
  if (host.empty()) return;
  check(cudaMemcpyAsync(host.data(), reinterpret_cast<const void*>(tensor.address), host.size(),
                        cudaMemcpyDeviceToHost, enter().stream),
        "computing");
  wait();
}

void CudaBackend::wait() { check(cudaStreamSynchronize(enter().stream), "computing"); }

std::optional<std::string> CudaBackend::link_library() {
  if (!nccl_) nccl_ = Nccl::load(gpu_.index, enter().stream);
  return nccl_ ? std::optional(nccl_->version()) : std::nullopt;
}

size_t CudaBackend::packed_bytes(const Matrix& matrix) const { return packed_size(matrix, operand_type()); }

void CudaBackend::pack(std::span<const std::byte> rows, int64_t first_row, const Matrix& matrix) {
  pack_rows(enter(), rows, first_row, matrix);
}

void CudaBackend::pack(const Nf4Matrix& values, const Matrix& matrix) { pack_nf4(enter(), values, matrix); }

void CudaBackend::run(const Operation& operation) {
  const Products products{enter(), blas_, workspace_};
  std::visit(
      [&](const auto& op) {
        if constexpr (requires { products.run(op); }) {
          products.run(op);
        } else {
          execute(queue_, op);
        }
      },
      operation);
}

std::unique_ptr<Recording> CudaBackend::record(const std::function<void()>& work) {
  check(cudaStreamBeginCapture(enter().stream, cudaStreamCaptureModeThreadLocal), "starting to record");
  Owned<cudaGraph_t> graph{nullptr, cudaGraphDestroy};
  const auto stop_recording = [&] {
    cudaGraph_t captured = nullptr;
    const cudaError_t status = cudaStreamEndCapture(queue_.stream, &captured);
    graph.reset(captured);
    return status;
  };
  try {
    work();
  } catch (...) {
    stop_recording();
    cudaGetLastError();
    throw;
  }
  cudaGraphExec_t executable = nullptr;
  cudaError_t status = stop_recording();
  if (status == cudaSuccess) status = cudaGraphInstantiate(&executable, graph.get(), 0);
  if (status == cudaErrorMemoryAllocation) {  // the caller can do without
    cudaGetLastError();
    return nullptr;
  }
  check(status, "building a graph");
  return std::make_unique<Graph>(executable, gpu_.index, queue_.stream);
}

}  // namespace burnish::cuda
