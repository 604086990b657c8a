#include "data/batching.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "base/random.h"

namespace burnish {
namespace {

// The tokens up to the last one that predicts a target.
int64_t useful_length(std::span<const TokenId> labels) {
  int64_t length = std::ssize(labels) - 1;
  while (length > 0 && labels[length] == kIgnoredLabel) --length;
  return length;
}

struct LoadedExample {
  int64_t length;  // that is run
  int64_t index;
  Tokens tokens;
};

void add_example(const LoadedExample& example, int64_t row, float weight, Batch& batch) {
  const std::vector<TokenId>& labels = example.tokens.labels;
  const int64_t length = example.length;
  const RowOrigin origin{.example = static_cast<int32_t>(row),
                         .sequence_length = static_cast<int32_t>(labels.size())};
  const int32_t begin =
      batch.add_segment(std::span(example.tokens.ids).first(length), origin, -1, example.tokens.images);
  for (int32_t i = 0; i < length; ++i) {
    if (i + 1 < std::ssize(labels) && labels[i + 1] != kIgnoredLabel)
      batch.add_target(begin + i, labels[i + 1], weight);
  }
}

}  // namespace

std::vector<std::vector<int64_t>> StepOrder::micro_batches_of(int64_t step, int64_t size) const {
  const int64_t count = packing ? packing->size() : examples;
  const int64_t first = step % steps_per_epoch() * rows_per_step;
  std::vector<int64_t> chosen(std::min(rows_per_step, count - first));
  std::iota(chosen.begin(), chosen.end(), first);
  if (shuffle_seed) {
    const Random random = Random(*shuffle_seed, Random::Stream::kShuffle).fork(step / steps_per_epoch());
    for (int64_t& index : chosen) index = random.permute(index, count);
  }
  std::vector<std::vector<int64_t>> micro_batches(divide_up(std::ssize(chosen), size));
  for (size_t i = 0; i < chosen.size(); ++i) {
    std::vector<int64_t>& own = micro_batches[i / size];
    if (packing) {
      std::ranges::copy(packing->examples_of(chosen[i]), std::back_inserter(own));
    } else {
      own.push_back(chosen[i]);
    }
  }
  return micro_batches;
}

std::vector<std::vector<size_t>> deal_evenly(std::span<const int64_t> sizes, int64_t tokens) {
  std::vector<int64_t> totals(divide_up(std::accumulate(sizes.begin(), sizes.end(), int64_t{0}), tokens));
  std::vector<std::vector<size_t>> groups(totals.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    auto emptiest = std::ranges::min_element(totals);
    if (emptiest == totals.end() || *emptiest + sizes[i] > tokens) {
      emptiest = totals.insert(totals.end(), 0);
      groups.emplace_back();
    }
    *emptiest += sizes[i];
    groups[emptiest - totals.begin()].push_back(i);
  }
  std::erase_if(groups, [](const std::vector<size_t>& group) { return group.empty(); });
  return groups;
}

std::vector<Batch> make_batches(const Dataset& dataset, std::span<const int64_t> examples, int64_t tokens,
                                RowEnds ends) {
  std::vector<LoadedExample> by_length;
  int64_t targets = 0;
  for (const int64_t example : examples) {
    Tokens loaded = dataset.read(example);
    const int64_t length = ends == RowEnds::kKept ? std::ssize(loaded.ids) : useful_length(loaded.labels);
    by_length.push_back({length, example, std::move(loaded)});
    targets += dataset.target_count(example);
  }
  std::ranges::sort(by_length, std::greater(),
                    [](const LoadedExample& example) { return std::pair(example.length, example.index); });
  std::vector<int64_t> lengths;
  std::ranges::transform(by_length, std::back_inserter(lengths), &LoadedExample::length);

  std::vector<Batch> batches;
  for (const std::vector<size_t>& group : deal_evenly(lengths, tokens)) {
    Batch& batch = batches.emplace_back();
    for (const size_t i : group)
      add_example(by_length[i], dataset.row(by_length[i].index), 1 / static_cast<float>(targets), batch);
  }
  return batches;
}

BatchBounds batch_bounds(const Dataset& dataset, int64_t rows_per_step, const Packing* packing) {
  if (dataset.empty()) return {};
  BatchBounds bounds{.earliest_target = INT64_MAX};
  std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> longest;  // rows_per_step of the lengths
  for (int64_t i = 0; i < dataset.size(); ++i) {
    const int64_t length = dataset.length(i);
    bounds.longest_example = std::max(bounds.longest_example, length);
    bounds.earliest_target = std::min(bounds.earliest_target, dataset.first_target(i));
    bounds.largest_step += length;
    longest.push(length);
    if (std::ssize(longest) <= rows_per_step) continue;
    bounds.largest_step -= longest.top();
    longest.pop();
  }
  if (packing != nullptr)
    bounds.largest_step =
        std::min(packing->tokens(), rows_per_step * std::max(packing->length(), bounds.longest_example));
  return bounds;
}

Batch worst_case_batch(int64_t tokens) {
  Batch batch;
  for (const TokenId token = 0; std::ssize(batch.tokens) < tokens;)
    batch.add_target(batch.add_segment({&token, 1}, {}));
  return batch;
}

}  // namespace burnish
