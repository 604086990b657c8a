#pragma once

#include <string>
#include <utility>
#include <vector>

#include "device/device.h"

namespace burnish {

// Whatever is trained, as views of one flat fp32 tensor. The optimizer, gradient clipping, the optimizer's
// checkpoint and the sum over ranks see only this, and so do not know what the values mean.
class ParameterSet {
 public:
  struct Member {
    std::string module;  // for messages: "layers.0.mlp.up_proj"
    Tensor values;
  };

  ParameterSet(Device& device, int64_t size) : values_(device.tensor(1, size, MemoryUse::kAdapter)) {}

  // Hands out the next rows * columns values. Checkpoints depend on the order of the calls.
  Tensor add(std::string module, int64_t rows, int64_t columns) {
    members_.push_back(
        {std::move(module), values_.view(std::exchange(used_, used_ + rows * columns), rows, columns)});
    return members_.back().values;
  }

  const Tensor& values() const { return values_; }  // [1, size]
  const std::vector<Member>& members() const { return members_; }

 private:
  Tensor values_;
  std::vector<Member> members_;
  int64_t used_ = 0;
};

// The gradient of a ParameterSet, in the same layout. Backward passes add to it.
struct Gradient {
  const ParameterSet* set = nullptr;
  Tensor values;
  float scale = 1;  // the loss scale: every value is multiplied by it, so that fp16 does not flush it to zero

  // Where the gradient of `view` goes. It is absent if `view` is no part of the set, and so is frozen.
  Tensor of(Tensor view) const {
    const uintptr_t offset =
        view.address - set->values().address;  // wraps around if `view` lies below the set
    view.address = values.address + offset;
    return offset < values.bytes() ? view : Tensor{};
  }
};

// A stretch of a ParameterSet in the operand type, in the same layout, so that one launch rounds it all.
class RoundedParameters {
 public:
  RoundedParameters() = default;
  // Takes its memory from the current scope; none if operands are fp32, or `exact` is absent.
  RoundedParameters(Device& device, const Tensor& exact) : exact_(exact) {
    if (exact && device.operand_type() != DType::kF32) rounded_ = device.operand(1, exact.columns);
  }

  void refresh(Device& device) const {
    if (rounded_) device.run(op::Copy{exact_, rounded_});
  }

  // Of a contiguous view of the stretch.
  Tensor of(const Tensor& view) const {
    return rounded_ ? rounded_.view((view.address - exact_.address) / sizeof(float), view.rows, view.columns)
                    : view;
  }

 private:
  Tensor exact_;
  Tensor rounded_;
};

// Calls visit(piece, first) for consecutive pieces of a flat tensor, so that the host never holds all of it.
void for_each_piece(const Tensor& flat, const auto& visit) {
  constexpr int64_t kPiece = 1 << 18;
  for (int64_t first = 0; first < flat.columns; first += kPiece)
    visit(flat.view(first, 1, std::min(kPiece, flat.columns - first)), first);
}

}  // namespace burnish
