#pragma once

// Pair i of a data set is its examples 2i and 2i + 1: the chosen answer and the rejected one, each with the
// prompt.

#include "data/batching.h"
#include "train/objective.h"
#include "train/pair_loss.h"

namespace burnish {

struct PlacedPair {
  int64_t index = 0;
  int64_t row = 0;
  PairLengths lengths;  // its targets lie in this order
};

struct PairBatch {
  Batch batch;
  std::vector<PlacedPair> pairs;

  // `log_probs` has an element for each target, and the result one for each pair.
  std::vector<PairSums> sum(std::span<const float> log_probs) const;
};

// A pass holds whole pairs, since neither answer's gradient is known without the other's score. The prompt is
// there once, as the parent of both.
struct PairLayout {
  const ModelSpec& spec;
  const Dataset& examples;
  bool scores_prompt = false;  // of the chosen side
  RowEnds ends = RowEnds::kDropped;

  int64_t count() const { return examples.size() / 2; }
  int64_t tokens_of(int64_t pair) const { return examples.length(2 * pair) + examples.length(2 * pair + 1); }
  PairLengths lengths_of(int64_t pair) const;
  BatchBounds bounds(int64_t pairs_per_step) const;

  std::vector<PairBatch> lay_out(std::span<const int64_t> pairs, int64_t tokens) const;
  // Deals the pairs to the data ranks by their tokens, and lays out this rank's.
  std::vector<PairBatch> lay_out_own(const Ranks& ranks, std::span<const int64_t> pairs,
                                     int64_t tokens) const;

  // A pair has three segments at most, and each is an example to dropout.
  static int64_t row_of(int32_t example) { return example / 3; }
};

}  // namespace burnish
