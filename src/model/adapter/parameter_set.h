#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "device/device.h"
#include "formats/safetensors.h"
#include "model/shards.h"
#include "model/split.h"

namespace burnish {

// Whatever is trained, as views of one flat fp32 tensor. The optimizer, gradient clipping, the optimizer's
// checkpoint and the sum over ranks see only this, and so do not know what the values mean.
//
// An *index* counts values as one device has them, and as a checkpoint does. Under fsdp a rank's tensor has
// only what is common to all ranks, then its share of the bundles, and then windows for those of the others.
class ParameterSet {
 public:
  static constexpr int64_t kBlock = op::AdamW8::kBlock;

  struct Member {
    std::string module;  // for messages: "layers.0.mlp.up_proj"
    Tensor values;       // of a sharded table, its first slice
    Extent indices;
  };

  // A stretch that the optimizer treats alike.
  struct Group {
    int64_t first = 0;
    bool decays = true;
    bool is_embedding = false;  // or the head: they may have a rate of their own
    bool is_of_tower = false;   // only a step with an image has a gradient for it

    bool operator==(const Group&) const = default;
  };

  struct Sharding {
    Ranks ranks;
    std::vector<Extent> bundles;  // in order, and of whole blocks; none if every rank holds everything
    WeightShards::Routes routes;
  };

  // It only counts, and hands out no addresses.
  ParameterSet() = default;
  ParameterSet(Device& device, int64_t size, MemoryUse use = MemoryUse::kAdapter, Sharding sharding = {});

  // Hands out the next rows * columns values. Checkpoints depend on the order of the calls. Only
  // `for_each_slice` can read a view that spans several bundles.
  Tensor add(std::string module, int64_t rows, int64_t columns);
  // The same, in a group of that kind, and aligned for any kernel. What is passed over stays zero.
  Tensor add_to_group(Group kind, std::string module, int64_t rows, int64_t columns);
  // What is added next is of that kind.
  void enter_group(Group kind);
  void start_block() { used_ = round_up(used_, kBlock); }

  // The next index; and in the end, how many there are.
  int64_t used() const { return used_; }
  const std::vector<Group>& groups() const { return groups_; }
  const std::vector<Member>& members() const { return members_; }

  const Tensor& values() const { return values_; }  // one row
  // How many of those are this rank's to update. They come first.
  int64_t held() const { return held_; }
  // Null unless it is sharded.
  WeightShards* shards() const { return shards_.get(); }

  // Calls visit(indices, place) for each part of `indices` that this rank holds, from `place` of its tensor.
  void for_each_held(Extent indices, const std::function<void(Extent, int64_t)>& visit) const;
  // Calls visit(first row, rows) for each slice of a table, as `walk` brings it.
  void for_each_slice(const Tensor& table, Walk walk,
                      const std::function<void(int64_t, const Tensor&)>& visit) const;

  // ---- To and from the host, a piece at a time. `flat` is laid out as the values, with an element for each
  // `grain` of them. `fill` is given a piece's first element, counted from that of `indices`.

  using Filler = std::function<void(int64_t first, std::span<std::byte> piece)>;
  void upload(Backend& backend, const Tensor& flat, Extent indices, const Filler& fill,
              int64_t grain = 1) const;
  // If it is sharded, only the leader does this, while the others are in `finish_downloads`. Any `flat` but
  // the values must have been exposed.
  void download(Backend& backend, const Tensor& flat, Extent indices, const ByteSink& sink,
                int64_t grain = 1) const;
  void expose(const Tensor& flat) const;
  void finish_downloads() const;

  // ---- Over the ranks

  // Before any backward pass.
  void use_gradient(const Tensor& gradient) const;
  // Leaves every rank with the whole step's gradient of what it holds.
  void sum_gradient(const Tensor& gradient) const;
  // Adds up what `measure` gives for places of each rank's tensor, so that every value counts once.
  std::vector<double> sum_once(const std::function<std::vector<double>(Extent places)>& measure) const;

 private:
  struct Stretch {
    Extent indices;
    int64_t place = 0;             // in the tensor of a rank that holds it
    std::optional<size_t> bundle;  // none for what is common
  };

  void lay_out(int64_t size);
  bool holds(const Stretch& stretch) const { return !stretch.bundle || shards_->owns(*stretch.bundle); }
  void for_each_part(Extent indices, int64_t most, const std::function<void(const Stretch&)>& visit) const;
  Tensor in_use(const Stretch& part, int64_t rows, int64_t columns) const;

  Ranks ranks_;
  std::shared_ptr<WeightShards> shards_;
  std::vector<Stretch> stretches_;  // by their indices
  std::vector<Extent> bundles_;
  int64_t common_ = 0;
  int64_t held_ = 0;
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
