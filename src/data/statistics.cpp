#include "data/statistics.h"

#include <algorithm>
#include <string_view>
#include <unordered_set>

#include "data/holding_out.h"

namespace burnish {

void DataStatistics::add(std::span<const Example> row) {
  for (const Example& example : row) {
    ++examples_by_length[example.full_length];
    tokens += std::ssize(example.ids);
    image_demand.add(example.images);
    trained_tokens += count_targets(example.labels);
  }
  ++rows;
  images += std::ranges::count(row.back().images, 0, &ImageRun::tile);
  examples += std::ssize(row);
  if (std::ranges::any_of(row, &Example::was_cut)) cut.add(row[0].row);
  if (row[0].has_empty_text) empty.add(row[0].row);
  if (std::ranges::none_of(row, &Example::has_targets)) without_targets.add(row[0].row);
}

int64_t DataStatistics::length_percentile(int percent) const {
  int64_t seen = 0;
  for (const auto& [length, count] : examples_by_length) {
    seen += count;
    if (seen * 100 >= examples * percent) return length;
  }
  return 0;
}

std::vector<LengthBin> DataStatistics::histogram(int64_t bins) const {
  if (rows == 0) return {};
  const int64_t usual_most = length_percentile(99);
  const int64_t top =
      max_length() - min_length() <= 2 * (usual_most - min_length()) ? max_length() : usual_most;
  int64_t width = 1;  // 1, 2, 5, 10, 20 and so on
  for (int step = 0; top / width - min_length() / width >= bins; ++step)
    width = step % 3 == 1 ? width * 5 / 2 : width * 2;
  const int64_t first = min_length() / width;
  std::vector<LengthBin> histogram;
  for (int64_t bin = first; bin <= top / width; ++bin)
    histogram.push_back({bin * width, (bin + 1) * width - 1});
  if (histogram.back().most < max_length()) histogram.push_back({histogram.back().most + 1, max_length()});
  for (const auto& [length, count] : examples_by_length)
    histogram[std::min(length / width - first, std::ssize(histogram) - 1)].examples += count;
  return histogram;
}

void RepeatFinder::add(std::span<const Example> row) {
  Entry entry{0, row[0].keys.prompt, row[0].row, 0};
  for (const Example& example : row) {
    const std::vector<TokenId> ids = with_image_ids(example.ids, example.images);
    const std::string_view bytes(reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(TokenId));
    entry.hash = entry.hash * 31 + std::hash<std::string_view>()(bytes);
    if (example.has_targets()) entry.is_trained = 1;
  }
  entries_.push_back(entry);
}

void RepeatFinder::count(const RepeatFinder& held_out, DataStatistics& statistics) && {
  std::unordered_set<uint64_t> held_out_hashes;
  for (const Entry& entry : held_out.entries_) {
    held_out_hashes.insert(entry.prompt);
    statistics.held_out_rows += entry.is_trained;
  }
  for (const Entry& entry : entries_) {
    if (entry.is_trained && held_out_hashes.contains(entry.prompt)) statistics.also_held_out.add(entry.row);
  }
  std::ranges::sort(entries_, {},
                    [](const Entry& entry) { return std::pair<uint64_t, int64_t>(entry.hash, +entry.row); });
  std::vector<int64_t> repeats;
  for (size_t i = 1; i < entries_.size(); ++i) {
    if (entries_[i].hash == entries_[i - 1].hash) repeats.push_back(+entries_[i].row);
  }
  std::ranges::sort(repeats);
  for (const int64_t row : repeats) statistics.duplicated.add(row);
}

void RepeatFinder::count(double held_out_fraction, uint64_t seed, DataStatistics& statistics) && {
  const RowWalk with_targets = [&](const auto& visit) {
    for (const Entry& entry : entries_) {
      if (entry.is_trained) visit(entry.row, RowKeys{entry.prompt});
    }
  };
  const std::vector<int64_t> chosen = choose_held_out_rows(with_targets, held_out_fraction, seed);
  RepeatFinder held_out;
  for (Entry& entry : entries_) {
    if (!std::ranges::binary_search(chosen, +entry.row)) continue;
    held_out.entries_.push_back(entry);
    entry.is_trained = 0;
  }
  std::move(*this).count(held_out, statistics);
}

}  // namespace burnish
