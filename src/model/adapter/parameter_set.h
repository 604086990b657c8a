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

  // A stretch that the optimizer treats alike.
  struct Group {
    int64_t first = 0;
    bool decays = true;
    bool is_embedding = false;  // or the head: they may have a rate of their own
  };

  // It only counts, and hands out no addresses.
  ParameterSet() = default;
  ParameterSet(Device& device, int64_t size, MemoryUse use = MemoryUse::kAdapter)
      : values_(device.tensor(1, size, use)) {}

  // Hands out the next rows * columns values. Checkpoints depend on the order of the calls.
  Tensor add(std::string module, int64_t rows, int64_t columns) {
    const int64_t first = std::exchange(used_, used_ + rows * columns);
    members_.push_back({std::move(module), values_ ? values_.view(first, rows, columns)
                                                   : Tensor{.rows = rows, .columns = columns}});
    return members_.back().values;
  }
  // The same, in a group of that kind, and aligned for any kernel. What is passed over stays zero.
  Tensor add_to_group(Group kind, std::string module, int64_t rows, int64_t columns) {
    const bool is_new =
        kind.decays != groups_.back().decays || kind.is_embedding != groups_.back().is_embedding;
    kind.first = used_ = round_up(used_, is_new ? op::AdamW8::kBlock : 8);
    if (is_new) groups_.push_back(kind);
    return add(std::move(module), rows, columns);
  }

  int64_t used() const { return used_; }
  const std::vector<Group>& groups() const { return groups_; }

  const Tensor& values() const { return values_; }  // [1, size]
  const std::vector<Member>& members() const { return members_; }

 private:
  Tensor values_;
  std::vector<Member> members_;
  std::vector<Group> groups_ = {Group()};
  int64_t used_ = 0;
};

// The gradient of a ParameterSet, in the same layout. Backward passes add to it.
struct Gradient {
  const ParameterSet* set = nullptr;
  Tensor values;
  float scale = 1;  // the loss scale: every value is multiplied by it, so that fp16 does not flush it to zero

  // Where the gradient of `view` goes. It is absent if `view` is no part of the set, and so is frozen.
  Tensor of(Tensor view) const {
    if (!values) return {};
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
