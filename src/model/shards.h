#pragma once

#include <array>
#include <vector>

#include "device/device.h"
#include "device/ranks.h"

namespace burnish {

// The orders in which a pass takes the weights. If ranks want different ones, the earliest here goes first,
// which lets the rank that is behind catch up.
enum class Walk { kHead, kBackward, kForward, kEmbedding, kNone };

// Where the frozen matrices lie, in bundles: a layer's, or a slice of the vocabulary's. Under fsdp each
// bundle has one owner, who sends it, as it is packed, into a window of the other ranks while they
// compute with the bundle before it.
//
// So the ranks of one copy of the model must walk together, though their rows make different numbers of
// passes. Before each walk they agree on which it is, and a rank that has no use for it still sends.
class WeightShards {
 public:
  using Routes = std::array<std::vector<size_t>, static_cast<size_t>(Walk::kNone)>;

  // `sizes` are the bundles' bytes. Along a route, each bundle is next to the one before.
  WeightShards(Device& device, Ranks ranks, std::span<const uint64_t> sizes, Routes routes);

  bool owns(size_t bundle) const { return bundles_[bundle].owner == ranks_.shard(); }
  // Where it is while it is in use.
  uintptr_t address(size_t bundle) const { return bundles_[bundle].bytes.address; }
  const std::vector<size_t>& route(Walk walk) const { return routes_[static_cast<size_t>(walk)]; }

  // Serves the walks that others want first. With kNone, it serves until they all want none.
  void begin(Walk walk);
  // Makes the walk's next bundle ready, and sends for the one after. Each walk must be taken to its end.
  void advance();

 private:
  struct Bundle {
    int owner = 0;
    Tensor bytes;
  };

  bool owners_take_turns() const;
  void send_for_next();

  Ranks ranks_;
  std::vector<Bundle> bundles_;
  Routes routes_;
  std::span<const size_t> ahead_;  // what is left of the walk; its first is on its way
};

}  // namespace burnish
