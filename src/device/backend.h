#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "device/collective.h"
#include "device/matrix.h"
#include "device/operations.h"

namespace burnish {

// As the `precision` key spells an operand type.
constexpr const char* precision_name(DType type) {
  return type == DType::kBf16 ? "bf16" : type == DType::kF16 ? "fp16" : "fp32";
}

// Operations that can be run again at the cost of one.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void replay() = 0;
};

// The seam between the model and a processor. Threads, streams and layouts stay behind it.
class Backend {
 public:
  virtual ~Backend() = default;

  // As the `device` key spells it: "cpu", "cuda:1".
  virtual std::string name() const = 0;
  // For people: "CPU, avx512, 2 threads, bf16".
  virtual std::string description() const = 0;
  virtual bool is_gpu() const { return false; }

  // The type of the activations that enter products and attention. The residual stream is always fp32.
  virtual DType operand_type() const { return DType::kF32; }
  // As the `precision` key spells it.
  virtual std::string_view precision() const { return precision_name(operand_type()); }

  // Between jobs. A GPU ignores it, since it has rounded its weights.
  virtual void switch_to_fp32() {}

  // Takes memory for good: it is resident on return. Throws a ResourceError if there is not enough.
  virtual uintptr_t reserve(size_t bytes) = 0;
  virtual void release(uintptr_t address, size_t bytes) = 0;
  // The host's memory, in a form that op::Copy can reach. It differs only if the backend does not share it.
  virtual uintptr_t reserve_on_host(size_t bytes) { return reserve(bytes); }
  virtual void release_on_host(uintptr_t address, size_t bytes) { release(address, bytes); }
  // What `reserve` could still take.
  virtual uint64_t available_bytes() const = 0;
  // And `reserve_on_host`, if that is another pool.
  virtual uint64_t available_host_bytes() const { return 0; }
  // Set if this stands for a machine that is not here: all that a job may use there.
  virtual std::optional<uint64_t> planned_budget() const { return std::nullopt; }
  // What it holds, reserved or for itself, that the process's resident memory does not show.
  virtual uint64_t held_bytes() const { return 0; }
  // Whether it and the process draw on one pool, as a CPU or a Jetson's GPU does.
  virtual bool shares_host_memory() const { return true; }
  // The size of a pass past which a larger one gains no speed.
  virtual int64_t saturating_tokens() const = 0;

  // Both take a contiguous tensor. `download` waits for the operations before it.
  virtual void upload(std::span<const std::byte> host, const Tensor& tensor) = 0;
  virtual void download(const Tensor& tensor, std::span<std::byte> host) = 0;

  virtual size_t packed_bytes(const Matrix& matrix) const = 0;
  // Fills some rows of a matrix from row-major elements of its type. All calls but the last for a matrix
  // bring a multiple of kPackRows rows.
  virtual void pack(std::span<const std::byte> rows, int64_t first_row, const Matrix& matrix) = 0;
  virtual void pack(const Nf4Matrix& values, const Matrix& matrix) = 0;
  static constexpr int64_t kPackRows = 64;

  // The names of the kernels that it can do without, at some cost in speed.
  virtual std::span<const std::string_view> tuned_kernels() const { return {}; }
  virtual void set_aside(size_t /*kernel*/, bool /*is_set_aside*/) {}

  // Takes no device memory, and may return before the work is done. The same call gives the same bits.
  virtual void run(const Operation& operation) = 0;
  // Records the operations of `work` and runs none. Null if that would gain nothing, or memory is short.
  virtual std::unique_ptr<Recording> record(const std::function<void()>& /*work*/) { return nullptr; }

  // What tells this device from the others of its host, however they are numbered.
  virtual std::string bus_address() const { return {}; }
  // Loads the library by which it reaches other ranks' devices directly, if it has one, and gives its
  // version.
  virtual std::optional<std::string> link_library() { return std::nullopt; }
  // Every rank of `group` calls this. Each must have a device of its own, and the same library.
  virtual std::unique_ptr<Collective> connect(Communicator& group) {
    return make_staged_collective(*this, group);
  }

  // For a profiler: returns once the operations so far are done; and names the phase that the next belong to.
  virtual void wait() {}
  virtual void begin_phase(std::string_view /*name*/) {}
};

}  // namespace burnish
