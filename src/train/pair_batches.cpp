#include "train/pair_batches.h"

#include <numeric>

namespace burnish {
namespace {

struct LoadedPair {
  int64_t index;
  std::array<Tokens, 2> sides;
  int32_t shared;  // tokens at the start

  int64_t size() const { return std::ssize(sides[0].ids) + std::ssize(sides[1].ids) - shared; }
};

LoadedPair load_pair(const PairLayout& layout, int64_t index) {
  LoadedPair pair{index, {layout.examples.read(2 * index), layout.examples.read(2 * index + 1)}, 0};
  const auto& [chosen, rejected] = pair.sides;
  if (!rotate_alike(layout.spec, std::ssize(chosen.ids), std::ssize(rejected.ids))) return pair;
  const std::vector<TokenId> better = with_image_ids(chosen.ids, chosen.images);
  const std::vector<TokenId> worse = with_image_ids(rejected.ids, rejected.images);
  const int64_t same = std::ranges::mismatch(better, worse).in1 - better.begin();
  pair.shared =
      static_cast<int32_t>(std::min({same, first_target(chosen.labels), first_target(rejected.labels)}));
  return pair;
}

void add_pair(const PairLayout& layout, const LoadedPair& pair, PairBatch& into) {
  Batch& batch = into.batch;
  const int64_t row = layout.examples.row(2 * pair.index);
  const auto example = static_cast<int32_t>(3 * row);
  const int32_t shared = pair.shared;
  const int32_t parent = shared > 0 ? static_cast<int32_t>(batch.segments.size()) : -1;
  if (shared > 0) {
    const std::span<const TokenId> ids = pair.sides[0].ids;
    batch.add_segment(ids.first(shared), {0, example, static_cast<int32_t>(ids.size())}, -1,
                      pair.sides[0].images);
  }
  for (int32_t side = 0; side < 2; ++side) {
    const std::span<const TokenId> ids = pair.sides[side].ids;
    const std::vector<TokenId>& labels = pair.sides[side].labels;
    const auto length = static_cast<int32_t>(ids.size());
    const std::span<const TokenId> own =
        ids.first(length - (layout.ends == RowEnds::kKept ? 0 : 1)).subspan(shared);
    const int32_t begin = own.empty() ? 0
                                      : batch.add_segment(own, {shared, example + 1 + side, length}, parent,
                                                          pair.sides[side].images);
    const auto add_targets = [&](bool are_labelled) {
      for (int32_t i = 1; i < length; ++i) {
        if ((labels[i] != kIgnoredLabel) == are_labelled)
          batch.add_target(i <= shared ? batch.segments[parent].begin + i - 1 : begin + i - 1 - shared,
                           ids[i]);
      }
    };
    if (side == 0 && layout.scores_prompt) add_targets(false);
    add_targets(true);
  }
  into.pairs.push_back({pair.index, row, layout.lengths_of(pair.index)});
}

}  // namespace

std::vector<PairSums> PairBatch::sum(std::span<const float> log_probs) const {
  const auto take = [&](int64_t count) {
    const double total = std::accumulate(log_probs.begin(), log_probs.begin() + count, 0.0);
    log_probs = log_probs.subspan(count);
    return static_cast<float>(total);
  };
  std::vector<PairSums> sums;
  sums.reserve(pairs.size());
  for (const PlacedPair& pair : pairs)
    sums.push_back(
        {take(pair.lengths.prompt), {take(pair.lengths.answers[0]), take(pair.lengths.answers[1])}});
  return sums;
}

PairLengths PairLayout::lengths_of(int64_t pair) const {
  const int64_t chosen = examples.target_count(2 * pair);
  return {scores_prompt ? examples.length(2 * pair) - 1 - chosen : 0,
          {chosen, examples.target_count(2 * pair + 1)}};
}

BatchBounds PairLayout::bounds(int64_t pairs_per_step) const {
  BatchBounds found = batch_bounds(examples, 2 * pairs_per_step);
  for (int64_t i = 0; i < count(); ++i) {
    if (tokens_of(i) > found.longest_example)
      found.longest_example = std::max(found.longest_example, load_pair(*this, i).size());
  }
  return found;
}

std::vector<PairBatch> PairLayout::lay_out(std::span<const int64_t> pairs, int64_t tokens) const {
  std::vector<LoadedPair> loaded;
  for (const int64_t index : pairs) loaded.push_back(load_pair(*this, index));
  std::ranges::stable_sort(loaded, std::greater(), &LoadedPair::size);
  std::vector<int64_t> sizes;
  std::ranges::transform(loaded, std::back_inserter(sizes), &LoadedPair::size);

  std::vector<PairBatch> batches;
  for (const std::vector<size_t>& group : deal_evenly(sizes, tokens)) {
    PairBatch& batch = batches.emplace_back();
    for (const size_t i : group) add_pair(*this, loaded[i], batch);
  }
  return batches;
}

std::vector<PairBatch> PairLayout::lay_out_own(const Ranks& ranks, std::span<const int64_t> pairs,
                                               int64_t tokens) const {
  std::vector<int64_t> lengths;
  for (const int64_t pair : pairs) lengths.push_back(tokens_of(pair));
  std::vector<int64_t> own;
  for (const size_t i : ranks.share_of(lengths)) own.push_back(pairs[i]);
  return lay_out(own, tokens);
}

}  // namespace burnish
