#pragma once

#include <algorithm>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "device/arena.h"
#include "device/backend.h"

namespace burnish {

// A backend and an arena: all that model code sees of the hardware. A device made without a capacity is a
// dry run: it counts memory and computes nothing, so a job's own code is also its memory plan.
class Device {
 public:
  explicit Device(Backend& backend) : backend_(backend) {}
  Device(Backend& backend, uint64_t capacity) : backend_(backend), arena_(backend, capacity) {}

  bool is_dry_run() const { return arena_.only_counts(); }
  // Whether the same calls give the same addresses again, as a recording needs.
  bool repeats_addresses() const { return !arena_.only_counts() && !arena_.separates(); }
  Backend& backend() const { return backend_; }
  const MemoryTally& peak() const { return arena_.peak(); }

  [[nodiscard]] Arena::Scope scope() { return Arena::Scope(arena_); }

  DType operand_type() const { return is_widened_ ? DType::kF32 : backend_.operand_type(); }
  // fp16 ends at 65,504. A pass whose results are not finite must be done again, widened, before it is
  // believed.
  bool may_overflow() const { return operand_type() == DType::kF16; }

  // While it lasts, operands that would be fp16 are fp32.
  class Widening {
   public:
    explicit Widening(Device& device)
        : device_(device),
          was_widened_(std::exchange(device.is_widened_, device.is_widened_ || device.may_overflow())) {}
    ~Widening() { device_.is_widened_ = was_widened_; }
    Widening(const Widening&) = delete;
    Widening& operator=(const Widening&) = delete;

   private:
    Device& device_;
    bool was_widened_;
  };
  [[nodiscard]] Widening widen() { return Widening(*this); }
  bool is_widened() const { return is_widened_; }

  // The contents are undefined.
  Tensor tensor(int64_t rows, int64_t columns, MemoryUse use = MemoryUse::kActivations,
                DType type = DType::kF32) {
    return {arena_.take(rows * columns * size_of(type), use), type, rows, columns, columns};
  }
  Tensor operand(int64_t rows, int64_t columns, MemoryUse use = MemoryUse::kActivations) {
    return tensor(rows, columns, use, operand_type());
  }
  Tensor tensor_like(const Tensor& other) {
    return tensor(other.rows, other.columns, MemoryUse::kActivations, other.type);
  }

  // Only op::Copy may use it. See Arena::take_on_host.
  Tensor tensor_on_host(int64_t rows, int64_t columns) {
    return {arena_.take_on_host(rows * columns * sizeof(float)), DType::kF32, rows, columns, columns};
  }

  Matrix matrix(Matrix format) {
    format.address = arena_.take(backend_.packed_bytes(format), MemoryUse::kWeights);
    return format;
  }

  // A tensor with a row for each of `values`: floats, doubles, integers or structs of integers.
  template <typename T>
  Tensor copy_of(const std::vector<T>& values, MemoryUse use = MemoryUse::kActivations) {
    constexpr DType kType = std::is_same_v<T, float>    ? DType::kF32
                            : std::is_same_v<T, double> ? DType::kF64
                                                        : DType::kI32;
    const Tensor result = tensor(std::ssize(values), sizeof(T) / size_of(kType), use, kType);
    upload(values, result);
    return result;
  }

  template <typename T>
  void upload(const std::vector<T>& values, const Tensor& tensor) {
    if (!is_dry_run()) backend_.upload(std::as_bytes(std::span(values)), tensor);
  }

  // All zero in a dry run.
  template <typename T = float>
  std::vector<T> download(const Tensor& tensor) const {
    std::vector<T> values(tensor.bytes() / sizeof(T));
    if (!is_dry_run()) backend_.download(tensor, std::as_writable_bytes(std::span(values)));
    return values;
  }

  void run(const Operation& operation) {
    if (!is_dry_run()) backend_.run(operation);
  }
  void begin_phase(std::string_view name) { backend_.begin_phase(name); }

 private:
  Backend& backend_;
  Arena arena_;
  bool is_widened_ = false;
};

// The memory that `work(Device&)` needs.
template <typename Work>
MemoryTally dry_run(Backend& backend, const Work& work) {
  Device device(backend);
  work(device);
  return device.peak();
}

}  // namespace burnish
