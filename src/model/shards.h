#pragma once

#include <map>
#include <optional>
#include <vector>

#include "device/ranks.h"

namespace burnish {

// The orders in which a pass takes the weights. If ranks want different ones, the earliest here goes first,
// which lets the rank that is behind catch up. Those up to kEmbeddingBackward, but for kHead, add to the
// gradient of weights that are trained. kInputs is of the table of per-layer inputs.
enum class Walk {
  kHeadBackward,
  kHead,
  kBackward,
  kInputsBackward,
  kEmbeddingBackward,
  kForward,
  kEmbedding,
  kInputs,
  kNone
};

// Where the matrices lie, in bundles: a layer's, or a slice of the vocabulary's. Under fsdp each bundle has
// one owner, who sends it, as it is stored, into a window of the other ranks while they compute with the
// bundle before it. If it is trained, their gradients go back to the owner once they have left it.
//
// So the ranks of one copy of the model must walk together, though their rows make different numbers of
// passes. Before each walk they agree on which it is, and a rank that has no use for it still takes part.
class WeightShards {
 public:
  using Routes = std::map<Walk, std::vector<size_t>>;

  // `sizes` are the bundles' bytes. Along a route, each bundle is next to the one before.
  WeightShards(Ranks ranks, std::span<const uint64_t> sizes, Routes routes);
  // Where bundle i is layer i.
  static Routes routes_of_layers(size_t layers);

  // A rank's room is its share, and then the windows. Every rank takes as much, so one plan holds for all.
  uint64_t bytes() const { return bytes_; }
  uint64_t share_bytes() const { return share_bytes_; }
  void place_at(uintptr_t address) { address_ = address; }
  // The fp32 gradient of trained weights, in the same layout. Its windows must be zero.
  void place_gradient_at(uintptr_t address) { gradient_address_ = address; }

  int owner(size_t bundle) const { return bundles_[bundle].owner; }
  bool owns(size_t bundle) const { return owner(bundle) == ranks_.shard(); }
  uint64_t offset_in_share(size_t bundle) const { return bundles_[bundle].offset_in_share; }
  // Where it is while it is in use.
  uintptr_t address(size_t bundle) const { return address_ + bundles_[bundle].offset; }
  const std::vector<size_t>& route(Walk walk) const { return routes_.at(walk); }

  // Serves the walks that others want first. With kNone, it serves until they all want none.
  void begin(Walk walk);
  // Makes the walk's next bundle ready, and sends for the one after. Each walk must be taken to its end.
  void advance();

 private:
  struct Bundle {
    int owner = 0;
    int64_t bytes = 0;
    uint64_t offset_in_share = 0;
    uint64_t offset = 0;  // in this rank's room
  };

  bool owners_take_turns() const;
  void send_for_next();
  void return_gradient();

  Ranks ranks_;
  std::vector<Bundle> bundles_;
  Routes routes_;
  uint64_t share_bytes_ = 0;
  uint64_t bytes_ = 0;
  uintptr_t address_ = 0;
  uintptr_t gradient_address_ = 0;
  std::span<const size_t> ahead_;  // what is left of the walk; its first is on its way
  bool adds_gradients_ = false;    // the walk
  std::optional<size_t> owed_;     // the bundle whose gradient has yet to go to its owner
};

}  // namespace burnish
