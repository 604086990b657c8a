#pragma once

#include <span>
#include <vector>

#include "device/replayer.h"
#include "generate/scheduler.h"

namespace burnish {

// Takes a planned pass through the model: uploads, then operations that can be replayed, then one download.
// Tables have fixed widths, so decoding passes with the same number of rows and the same sampling are the
// same operations.
class Runner {
 public:
  // On a GPU it takes room for the adapter's operands from the device's current scope.
  Runner(Device& device, const Model& model, const KvCache& cache, const GeneratorLimits& limits)
      : device_(device), cache_(cache), limits_(limits), rounded_(device, model.pair_parameters()) {}

  // For when the weights have changed.
  void forget() { is_rounded_ = knows_row_norms_ = false; }

  // A token for each chunk that draws; -1 where the logits were not finite.
  std::vector<TokenId> run(const Model& model, std::span<const Chunk> chunks);

  // For a dry run: a pass that needs as much memory as any.
  void rehearse(const Model& model);

 private:
  struct Inputs {
    Batch batch;
    std::vector<float> uniforms;  // for each draw
    std::vector<TokenId> seen;    // [draws, sequence_tokens], if any draw penalizes repeats
    // Neighbouring draws that sample alike, and how many they are. One op::Sample serves each such group.
    std::vector<std::pair<op::Sampling, int64_t>> groups;

    bool only_decodes() const { return batch.tokens.size() == uniforms.size(); }
  };

  // In fp16 every chunk draws, because its last row shows any overflow that later rows would see.
  bool draws(const Chunk& chunk) const { return chunk.draws || device_.may_overflow(); }
  void add_chunk(const Chunk& chunk, bool penalizes, Inputs& inputs) const;
  bool repeats(const Model& model, const Inputs& inputs) const;
  void pad(Inputs& inputs) const;
  static std::vector<int64_t> replay_key(const Pass& pass, const Inputs& inputs);
  std::vector<TokenId> draw(const Model& model, const Inputs& inputs);

  Device& device_;
  const KvCache& cache_;
  GeneratorLimits limits_;
  RoundedParameters rounded_;
  bool is_rounded_ = false;
  bool knows_row_norms_ = false;
  Replayer replayer_;
};

}  // namespace burnish
