#pragma once

#include <set>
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
      : device_(device),
        cache_(cache),
        limits_(limits),
        rounded_adapter_(model.adapter),
        rounded_(device, model.pair_parameters()) {}

  struct Drawn {
    Sequence* sequence = nullptr;
    TokenId token = 0;              // -1 where the logits were not finite
    std::span<const float> logits;  // unsteered, if the sequence is scored. They last until the next pass
  };

  // For when the weights have changed.
  void forget() {
    is_rounded_ = false;
    with_row_norms_.clear();
  }

  // One for each chunk that draws. Those of one adapter must be neighbours.
  std::vector<Drawn> run(const Model& model, std::span<const Chunk> chunks);

  // For a dry run: a pass of that adapter's rows that needs as much memory as any.
  void rehearse(const Model& model, const Adapter* adapter);

 private:
  // Neighbouring draws that sample alike, and that one op::Sample serves.
  struct Group {
    op::Sampling sampling;
    bool is_steered = false;
    int64_t draws = 0;
  };

  struct Inputs {
    Batch batch;
    std::vector<AdapterRows> mixed;
    std::vector<float> uniforms;  // for each draw
    std::vector<TokenId> seen;    // [draws, sequence_tokens], if any draw penalizes repeats
    std::vector<Group> groups;
    std::vector<std::pair<int64_t, const Sequence*>> for_host;  // the draws that need their logits there

    bool only_decodes() const { return batch.tokens.size() == uniforms.size() && batch.images.empty(); }
  };

  // In fp16 every chunk draws, because its last row shows any overflow that later rows would see.
  bool draws(const Chunk& chunk) const { return chunk.draws || device_.may_overflow(); }
  void add_chunk(const Chunk& chunk, bool penalizes, Inputs& inputs) const;
  bool repeats(const Model& model, const Inputs& inputs) const;
  void pad(Inputs& inputs) const;
  static std::vector<int64_t> replay_key(const Pass& pass, const Inputs& inputs);
  void steer_on_host(const Inputs& inputs, const Tensor& logits, float softcap);
  std::vector<TokenId> draw(const Model& model, const Inputs& inputs);

  Device& device_;
  const KvCache& cache_;
  GeneratorLimits limits_;
  const Adapter* rounded_adapter_;  // a pass rounds any other for itself
  RoundedParameters rounded_;
  bool is_rounded_ = false;
  std::set<const Adapter*> with_row_norms_;
  std::vector<std::vector<float>> logits_;  // of the last pass's draws for the host
  Replayer replayer_;
};

}  // namespace burnish
