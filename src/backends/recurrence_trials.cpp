#include "backends/recurrence_trials.h"

#include "device/batch.h"

namespace burnish {
namespace {

// A prompt of more than a chunk, and two completions.
constexpr Segment kTrainedSegments[] = {{0, 66}, {66, 3, 0, 66}, {69, 1, 0, 66}};
// One sequence decodes in place, and another starts.
constexpr Segment kDecodedSegments[] = {{0, 1, -1, 9}, {1, 5}};

Tensor decoded_slots(Workbench& b) { return b.device.copy_of(std::vector<StateSlots>{{1, 1}, {-1, 0}}); }

int64_t rows_of(std::span<const Segment> segments) { return segments.back().begin + segments.back().length; }

Tensor on_device(Workbench& b, std::span<const Segment> segments) {
  return b.device.copy_of(std::vector(segments.begin(), segments.end()));
}

// Errors are shares of a tensor's largest value, so what it first holds must be smaller than the result.
Tensor output_like(Workbench& b, const Tensor& other) { return b.operand(other.rows, other.columns, 1e-3); }

op::Convolution trial_convolution(Workbench& b, std::span<const Segment> segments) {
  constexpr int64_t kChannels = 40;
  return {b.operand(rows_of(segments), kChannels, 2), b.random(4, kChannels), b.random(1, kChannels),
          op::Activation::kSilu, on_device(b, segments)};
}

// Two heads that share their keys. One remembers for longer than a chunk, and the other for a few tokens.
// They are just large enough for a GPU to take both their keys and their values in two parts.
op::DeltaInputs trial_delta(Workbench& b, std::span<const Segment> segments) {
  constexpr int64_t kKeySize = 72;
  constexpr int64_t kValueSize = 40;
  const int64_t rows = rows_of(segments);
  return {.queries = b.operand(rows, kKeySize),
          .keys = b.operand(rows, kKeySize),
          .values = b.operand(rows, 2 * kValueSize),
          .strengths = b.operand(rows, 2, 3),
          .decays = b.operand(rows, 2, 3),
          .log_rates = b.device.copy_of(std::vector{-5.0F, -1.0F}).view(0, 1, 2),
          .decay_biases = b.random(1, 2),
          .segments = on_device(b, segments),
          .key_size = kKeySize};
}

void convolve_trial(Workbench& b) {
  const op::Convolution in = trial_convolution(b, kTrainedSegments);
  b.run(op::Convolve{in, output_like(b, in.x)});
}

void decoding_convolve_trial(Workbench& b) {
  const op::Convolution in = trial_convolution(b, kDecodedSegments);
  b.run(op::Convolve{in, output_like(b, in.x), decoded_slots(b),
                     b.random(2, (in.weight.rows - 1) * in.x.columns)});
}

void convolve_backward_trial(Workbench& b) {
  const op::Convolution in = trial_convolution(b, kTrainedSegments);
  const Tensor dy = b.operand(in.x.rows, in.x.columns);
  b.run(op::ConvolveBackward{in, dy, output_like(b, in.x)});
  b.run(op::Zero{dy});  // spoiled, so not to be compared
}

void delta_trial(Workbench& b) {
  const op::DeltaInputs in = trial_delta(b, kTrainedSegments);
  b.run(op::DeltaRule{in, output_like(b, in.values)});
}

void decoding_delta_trial(Workbench& b) {
  const op::DeltaInputs in = trial_delta(b, kDecodedSegments);
  b.run(op::DeltaRuleDecode{in, decoded_slots(b), b.random(2, in.key_size * in.values.columns, 0.3),
                            output_like(b, in.values)});
}

void delta_backward_trial(Workbench& b) {
  const op::DeltaInputs in = trial_delta(b, kTrainedSegments);
  const int64_t rows = in.values.rows;
  b.run(op::DeltaRuleBackward{
      in, b.operand(rows, in.values.columns), output_like(b, in.queries), output_like(b, in.keys),
      output_like(b, in.values), output_like(b, in.strengths), output_like(b, in.decays),
      b.device.tensor(rows / op::DeltaInputs::kChunk + 1, in.key_size * in.values.columns),
      b.device.tensor(rows, in.heads() * 2 * in.key_size)});
}

}  // namespace

std::vector<KernelTrial> recurrence_trials() {
  return {{"Convolve", convolve_trial},
          {"Convolve, decoding", decoding_convolve_trial},
          {"ConvolveBackward", convolve_backward_trial},
          {"DeltaRule", delta_trial},
          {"DeltaRuleDecode", decoding_delta_trial},
          {"DeltaRuleBackward", delta_backward_trial}};
}

}  // namespace burnish
