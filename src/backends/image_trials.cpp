#include "backends/image_trials.h"

#include <fmt/format.h>

#include <cmath>

#include "device/batch.h"

namespace burnish {
namespace {

// Text, an image of several tiles of attention, and text again.
DeviceBatch batch_with_image(Workbench& b) {
  const ImageRun run{.first = 5, .rows = 10, .columns = 14};
  Batch batch;
  batch.add_segment(std::vector<TokenId>(160), {}, -1, {&run, 1});
  return upload_batch(b.device, batch);
}

void two_way_attention_trial(Workbench& b, int64_t size) {
  const DeviceBatch batch = batch_with_image(b);
  const int64_t rows = batch.tokens.rows;
  const auto heads = [&] { return b.operand(rows, size); };
  const op::AttentionInputs in{.queries = heads(),
                               .keys = heads(),
                               .values = heads(),
                               .segments = batch.segments,
                               .head_size = size,
                               .scale = 4 / std::sqrt(static_cast<float>(size)),
                               .origins = batch.origins};
  const op::Attend attend{in, heads(), b.random(rows, 1)};
  b.run(attend);
  b.run(op::AttendBackward{in, attend.y, attend.log_sums, heads(), heads(), heads(), heads(),
                           b.device.tensor(rows, 1), b.device.tensor(rows, 2 * size)});
}

void layer_norm_trial(Workbench& b) {
  constexpr int64_t kWidth = 136;
  const Tensor x = b.random(3, kWidth);
  const Tensor weight = b.random(1, kWidth);
  const Tensor bias = b.random(1, kWidth);
  b.run(op::Norm{x, weight, 1e-6, {}, b.operand(3, kWidth), bias});
  b.run(op::NormBackward{
      x, weight, 1e-6, b.operand(3, kWidth), {}, b.random(3, kWidth), b.operand(3, kWidth), bias});
}

void activation_trial(Workbench& b) {
  const auto rows = [&] { return b.operand(3, 40, 3); };
  b.run(op::Gate{op::Activation::kGelu, rows(), {}, rows()});
  b.run(op::GateBackward{op::Activation::kGelu, rows(), {}, rows(), rows(), {}, rows()});
}

void clamp_trial(Workbench& b) {
  const auto rows = [&] { return b.operand(3, 40, 3); };
  b.run(op::Clamp{.x = rows(), .lowest = -1, .highest = 2, .y = rows()});
  b.run(op::Clamp{rows(), -1, 2, rows(), rows(), rows()});
}

void axes_trial(Workbench& b) {
  const Tensor origins = batch_with_image(b).origins.slice_rows(140, 8);
  const Tensor frequencies = b.device.copy_of(std::vector{1.0, 0.3, 0.1, 1.0, 0.3, 0.1}).view(0, 2, 3);
  b.run(op::RotaryAngles{.origins = origins,
                         .frequencies = frequencies,
                         .angles = b.random(8, 6),
                         .axes = b.device.copy_of(std::vector{0, 1, 2})});
  b.run(op::Rotate{{b.random(3, 32), 16}, b.operand(3, 64), b.operand(3, 64)});
}

}  // namespace

std::vector<KernelTrial> image_trials(std::span<const int64_t> head_sizes) {
  std::vector<KernelTrial> trials = {{"Norm, with a bias", layer_norm_trial},
                                     {"Gate, without an up", activation_trial},
                                     {"Clamp", clamp_trial},
                                     {"Rotate, by axes", axes_trial}};
  for (const int64_t size : head_sizes)
    trials.push_back({fmt::format("Attend, two-way, heads of {}", size),
                      [=](Workbench& b) { two_way_attention_trial(b, size); }});
  return trials;
}

}  // namespace burnish
