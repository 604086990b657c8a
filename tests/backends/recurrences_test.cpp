// The convolution and the delta rule.

#include "backends/harness.h"
#include "device/batch.h"

namespace burnish::test {
namespace {

// From each segment's length and parent.
std::vector<Segment> packed(std::initializer_list<std::pair<int32_t, int32_t>> shapes) {
  std::vector<Segment> segments;
  for (int32_t begin = 0; const auto& [length, parent] : shapes) {
    segments.push_back({begin, length, parent, parent < 0 ? 0 : segments[parent].length});
    begin += length;
  }
  return segments;
}

int64_t tokens_in(const std::vector<Segment>& segments) {
  return segments.back().begin + segments.back().length;
}

// Errors count as shares of a tensor's largest value, so what it first holds must be smaller than the result.
Tensor result_like(Workbench& bench, const Tensor& other) {
  return bench.operand(other.rows, other.columns, 1e-3);
}

// Of five segments, and six rows of states: in place, to another row, from zeros, keeping nothing, and
// neither.
Tensor every_kind_of_slots(Workbench& bench) {
  return bench.device.copy_of(std::vector<StateSlots>{{2, 2}, {0, 4}, {-1, 1}, {5, -1}, {-1, -1}});
}

struct ConvolutionCase {
  int64_t taps;
  int64_t channels;
  op::Activation activation;
  bool has_bias;
};

constexpr ConvolutionCase kConvolutionCases[] = {
    {4, 136, op::Activation::kSilu, false},
    {3, 24, op::Activation::kIdentity, true},
    {2, 301, op::Activation::kIdentity, false},
    {1, 9, op::Activation::kSilu, true},
    {op::Convolution::kMostTaps, 19, op::Activation::kSilu, true}};

op::Convolution convolution_inputs(Workbench& bench, const ConvolutionCase& shape,
                                   const std::vector<Segment>& segments) {
  return {bench.operand(tokens_in(segments), shape.channels, 2), bench.random(shape.taps, shape.channels),
          shape.has_bias ? bench.random(1, shape.channels) : Tensor{}, shape.activation,
          bench.device.copy_of(segments)};
}

// Parents and children are both longer and shorter than the taps, and families lie among each other.
TEST(Operations, Convolution) {
  const std::vector<Segment> segments =
      packed({{70, -1}, {2, -1}, {1, 0}, {9, 1}, {1, -1}, {65, 0}, {1, 1}, {3, -1}, {2, 0}, {5, 4}});
  for (const ConvolutionCase& shape : kConvolutionCases) {
    SCOPED_TRACE(testing::Message() << shape.taps << " taps");
    expect_reference([&](Workbench& bench) {
      const op::Convolution in = convolution_inputs(bench, shape, segments);
      bench.run(op::Convolve{in, result_like(bench, in.x)});
      const Tensor dy = bench.operand(in.x.rows, shape.channels);
      bench.run(op::ConvolveBackward{in, dy, result_like(bench, in.x)});
      bench.run(op::Zero{dy});
    });
  }
}

TEST(Operations, ConvolutionInDecoding) {
  const std::vector<Segment> passes[] = {packed({{1, -1}, {1, -1}, {1, -1}, {1, -1}, {1, -1}}),
                                         packed({{2, -1}, {70, -1}, {9, -1}, {3, -1}, {4, -1}}),
                                         packed({{9, -1}, {2, -1}, {2, -1}, {1, -1}, {1, -1}})};
  for (const ConvolutionCase& shape : kConvolutionCases) {
    SCOPED_TRACE(testing::Message() << shape.taps << " taps");
    expect_reference([&](Workbench& bench) {
      const Tensor states = bench.random(6, (shape.taps - 1) * shape.channels);
      for (const std::vector<Segment>& segments : passes) {
        const op::Convolution in = convolution_inputs(bench, shape, segments);
        bench.run(op::Convolve{in, result_like(bench, in.x), every_kind_of_slots(bench), states});
      }
    });
  }
}

// A state lasts for hundreds of tokens, for a few, and from a few to none at all.
constexpr float kSlow = -6;
constexpr float kMiddling = -2;
constexpr float kFast = 3;

struct DeltaCase {
  int64_t key_heads;
  int64_t key_size;
  int64_t value_size;
  std::vector<float> log_rates;  // of each head
  std::vector<Segment> segments;
  float gate_scale = 4;

  int64_t heads() const { return std::ssize(log_rates); }
  int64_t state_size() const { return heads() * key_size * value_size; }
};

op::DeltaInputs delta_inputs(Workbench& bench, const DeltaCase& shape) {
  const int64_t tokens = tokens_in(shape.segments);
  return {.queries = bench.operand(tokens, shape.key_heads * shape.key_size, 3),
          .keys = bench.operand(tokens, shape.key_heads * shape.key_size, 0.5),
          .values = bench.operand(tokens, shape.heads() * shape.value_size),
          .strengths = bench.operand(tokens, shape.heads(), shape.gate_scale),
          .decays = bench.operand(tokens, shape.heads(), shape.gate_scale),
          .log_rates = bench.device.copy_of(shape.log_rates).view(0, 1, shape.heads()),
          .decay_biases = bench.random(1, shape.heads()),
          .segments = bench.device.copy_of(shape.segments),
          .key_size = shape.key_size};
}

void train_delta_rule(Workbench& bench, const DeltaCase& shape, const op::DeltaInputs& in) {
  const int64_t tokens = in.values.rows;
  bench.run(op::DeltaRule{in, result_like(bench, in.values)});
  bench.run(
      op::DeltaRuleBackward{in, bench.operand(tokens, in.values.columns), result_like(bench, in.queries),
                            result_like(bench, in.keys), result_like(bench, in.values),
                            result_like(bench, in.strengths), result_like(bench, in.decays),
                            bench.device.tensor(tokens / op::DeltaInputs::kChunk + 1, shape.state_size()),
                            bench.device.tensor(tokens, shape.heads() * 2 * shape.key_size)});
}

void expect_delta_rule(const DeltaCase& shape) {
  SCOPED_TRACE(testing::Message() << "heads of " << shape.key_size << " x " << shape.value_size);
  expect_reference([&](Workbench& bench) { train_delta_rule(bench, shape, delta_inputs(bench, shape)); },
                   1e-5);
}

TEST(Operations, DeltaRuleAroundAChunk) {
  expect_delta_rule({1, 6, 5, {kSlow}, packed({{1, -1}, {63, -1}, {64, -1}, {65, -1}, {130, -1}})});
}

// Parents end within their first chunk, at a chunk's end and past it.
TEST(Operations, DeltaRuleAfterSharedPrompts) {
  expect_delta_rule(
      {1,
       8,
       8,
       {kSlow},
       packed({{70, -1}, {1, -1}, {66, 0}, {3, 1}, {64, -1}, {1, 0}, {5, 4}, {9, 1}, {2, -1}})});
}

TEST(Operations, DeltaRuleOverGroupsAndHeadSizes) {
  expect_delta_rule(
      {2, 16, 8, {kSlow, kMiddling, kFast, kSlow, kMiddling, kSlow}, packed({{9, -1}, {6, 0}})});
  expect_delta_rule({1, 67, 35, {kMiddling, kSlow}, packed({{7, -1}, {5, 0}})});
  expect_delta_rule({1, 3, 70, {kSlow}, packed({{66, -1}})});
  expect_delta_rule({1, 128, 128, {kSlow}, packed({{68, -1}})});
}

// The second's gates are far enough out to overflow a plain softplus.
TEST(Operations, DeltaRuleUnderFastDecay) {
  expect_delta_rule({1, 8, 4, {kFast}, packed({{130, -1}})});
  expect_delta_rule({1, 8, 4, {kMiddling}, packed({{70, -1}}), 200});
}

// Where all keys are the same, each update undoes most of the one before. Only the epsilon keeps a query or a
// key of zeros from a division by zero.
TEST(Operations, DeltaRuleWithZeroAndRepeatedKeys) {
  const DeltaCase shape{1, 8, 8, {kSlow}, packed({{66, -1}})};
  for (const bool has_zeros : {false, true}) {
    expect_reference(
        [&](Workbench& bench) {
          const op::DeltaInputs in = delta_inputs(bench, shape);
          if (has_zeros) {
            bench.run(op::Zero{in.queries.slice_rows(2, 1)});
            bench.run(op::Zero{in.keys.slice_rows(5, 1)});
          } else {
            for (int64_t row = 1; row < in.keys.rows; ++row)
              bench.run(op::Copy{in.keys.slice_rows(0, 1), in.keys.slice_rows(row, 1)});
          }
          train_delta_rule(bench, shape, in);
        },
        1e-5);
  }
}

TEST(Operations, DeltaRuleInDecoding) {
  const std::vector<Segment> single = packed({{1, -1}, {1, -1}, {1, -1}, {1, -1}, {1, -1}});
  const DeltaCase cases[] = {
      {2, 7, 5, {kSlow, kFast, kMiddling, kSlow}, single},
      {1, 20, 35, {kSlow}, packed({{33, -1}, {2, -1}, {65, -1}, {3, -1}, {2, -1}})},
      {1, 128, 128, {kMiddling}, packed({{1, -1}, {3, -1}, {2, -1}, {1, -1}, {1, -1}})}};
  for (const DeltaCase& shape : cases) {
    SCOPED_TRACE(testing::Message() << "heads of " << shape.key_size << " x " << shape.value_size);
    expect_reference([&](Workbench& bench) {
      const op::DeltaInputs in = delta_inputs(bench, shape);
      bench.run(op::DeltaRuleDecode{in, every_kind_of_slots(bench), bench.random(6, shape.state_size(), 0.3),
                                    result_like(bench, in.values)});
    });
  }
}

TEST(Operations, DeltaRuleInDecodingGivesTheSameBitsInAnyPasses) {
  const DeltaCase shape{1, 24, 20, {kSlow}, packed({{37, -1}})};
  const auto in_passes = [&](const std::vector<int32_t>& lengths) {
    return [=](Workbench& bench) {
      const op::DeltaInputs whole = delta_inputs(bench, shape);
      const Tensor states = bench.random(1, shape.state_size());
      const Tensor y = result_like(bench, whole.values);
      for (int32_t first = 0; const int32_t length : lengths) {
        op::DeltaInputs in = whole;
        for (Tensor* tensor : {&in.queries, &in.keys, &in.values, &in.strengths, &in.decays})
          *tensor = tensor->slice_rows(first, length);
        in.segments = bench.device.copy_of(std::vector<Segment>{{0, length, -1, first}});
        const Tensor slots = bench.device.copy_of(std::vector<StateSlots>{{first == 0 ? -1 : 0, 0}});
        bench.run(op::DeltaRuleDecode{in, slots, states, y.slice_rows(first, length)});
        first += length;
      }
    };
  };
  for (const Subject& subject : subjects()) {
    const WorkbenchStyle style{subject.backend->operand_type(), subject.aligned};
    EXPECT_TRUE(run_scenario(in_passes({37}), *subject.backend, style, 1 << 20) ==
                run_scenario(in_passes({3, 1, 33}), *subject.backend, style, 1 << 20))
        << subject.name;
  }
}

}  // namespace
}  // namespace burnish::test
