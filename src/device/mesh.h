#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace burnish {

// How a job's ranks are arranged. `tp` varies fastest and `dp` slowest, so that the ranks which talk most are
// neighbours.
struct Mesh {
  int dp = 1;    // copies of the model
  int fsdp = 1;  // shards of a copy's frozen weights; each takes rows of its own, as a copy does
  int tp = 1;    // parts of each layer, which take the same rows

  int size() const { return dp * fsdp * tp; }
  // Whether full tuning would hold each shard several times.
  bool has_replicas() const { return dp > 1 && fsdp > 1 && tp == 1; }
  int data_ranks() const { return dp * fsdp; }
  // As model.mesh_shape spells it: "[[2,4],[fsdp,tp]]".
  std::string text() const;
};

// All the meshes of so many ranks, the plainest first.
std::vector<Mesh> meshes_of(int ranks);

// Deals items to `hands` so that their costs add up evenly: the dearest first, each to the lightest hand.
// Returns the items of one hand, in order.
std::vector<size_t> deal(std::span<const int64_t> costs, int hands, int hand);

}  // namespace burnish
