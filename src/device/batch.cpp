#include "device/batch.h"

#include <algorithm>

#include "device/device.h"

namespace burnish {

int32_t Batch::add_segment(std::span<const TokenId> ids, RowOrigin origin, int32_t parent,
                           std::span<const ImageRun> runs) {
  const auto begin = static_cast<int32_t>(tokens.size());
  segments.push_back({begin, static_cast<int32_t>(ids.size()), parent, origin.position});
  int32_t lag = 0;
  for (const TokenId id : ids) {
    for (; !runs.empty() && runs.front().end() <= origin.position; runs = runs.subspan(1))
      lag += runs.front().tokens() - std::max(runs.front().rows, runs.front().columns);
    origin.image = {.lag = lag};
    if (!runs.empty() && runs.front().first <= origin.position) {
      const ImageRun& run = runs.front();
      const int32_t index = origin.position - run.first;
      const auto row = static_cast<int32_t>(tokens.size());
      if (index == 0 || row == begin) images.push_back({run, row, index, 0, origin.example});
      ++images.back().count;
      origin.image = {index, run.tokens() - 1 - index, lag + index, index / run.columns, index % run.columns};
    }
    tokens.push_back(id);
    origins.push_back(origin);
    ++origin.position;
  }
  return begin;
}

void Batch::add_target(int32_t row, TokenId token, float weight) {
  targets.rows.push_back(row);
  targets.tokens.push_back(token);
  targets.weights.push_back(weight);
}

DeviceBatch upload_batch(Device& device, const Batch& batch, TokenId filler) {
  std::vector<TokenId> tokens = batch.tokens;
  for (const PlacedImage& image : batch.images) std::fill_n(&tokens[image.row], image.count, filler);
  std::vector<RowOrigin> target_origins;
  target_origins.reserve(batch.targets.rows.size());
  for (const int32_t row : batch.targets.rows) target_origins.push_back(batch.origins[row]);
  DeviceBatch result{.tokens = device.copy_of(tokens),
                     .origins = device.copy_of(batch.origins),
                     .segments = device.copy_of(batch.segments),
                     .target_rows = device.copy_of(batch.targets.rows),
                     .target_origins = device.copy_of(target_origins),
                     .target_tokens = device.copy_of(batch.targets.tokens),
                     .target_weights = device.copy_of(batch.targets.weights),
                     .images = batch.images};
  const int64_t segments = std::ssize(batch.segments);
  for (const auto& [slots, pages] : batch.places) {
    result.places.push_back(
        {device.copy_of(slots), device.copy_of(pages).view(0, segments, std::ssize(pages) / segments)});
  }
  if (!batch.state_slots.empty()) result.state_slots = device.copy_of(batch.state_slots);
  return result;
}

}  // namespace burnish
