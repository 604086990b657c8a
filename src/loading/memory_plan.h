#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "loading/loaded_model.h"

namespace burnish {

// In the pool that the backend's tensors come from: the whole process, or on a graphics card the card's part.
// The peak is that of a job that still holds its arena.
uint64_t memory_in_use(const Backend& backend);
uint64_t peak_memory_in_use(const Backend& backend);

// That pool at the job's peak, on one rank.
struct MemoryPlan {
  MemoryTally tensors;
  uint64_t runtime = 0;  // all that is not a tensor: the program, tokenizer, data and kernels' scratch
  uint64_t budget = 0;
  uint64_t host_budget = 0;  // for what a graphics card sets aside in the host's memory

  uint64_t total() const { return tensors.total() + runtime; }
  bool fits() const { return total() <= budget && tensors.on_host <= host_budget; }
  // What the job's own arena must hold, beside the model's.
  uint64_t job_bytes() const {
    return tensors.total() - tensors[MemoryUse::kWeights] - tensors[MemoryUse::kAdapter];
  }

  // In a fixed order, under the names that the JSON uses.
  std::vector<std::pair<std::string, uint64_t>> categories() const;
  Json to_json() const;
};

// A plan with no tensors yet. Make it once the data is read. A dry run may be planning for another machine,
// so its memory_limit is taken at its word.
MemoryPlan start_memory_plan(const LoadedModel& model, bool dry_run);

// Ranks must cut their work alike. Of the `choices` that each has found to fit, these are the ones that take
// the least memory, and so fit everywhere.
Json most_frugal(const Ranks& ranks, const MemoryPlan& plan, const Json& choices);

Json mesh_to_json(const Mesh& mesh);
// A sentence without its stop, for a job that has images; and the same in a plan's JSON, for any.
std::string describe_image_cost(const ImageDemand& images);
void add_image_cost(const ImageDemand& images, Json& plan);

// "the job needs 9.10 GiB, and 6.00 GiB is free", with each category's share and the `remedies`.
std::string describe_shortfall(const MemoryPlan& plan, const LoadedModel& model,
                               const std::vector<std::string>& remedies);

}  // namespace burnish
