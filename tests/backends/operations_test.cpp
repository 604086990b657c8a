#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "backends/harness.h"
#include "device/batch.h"

namespace burnish::test {
namespace {

constexpr Storage kStorages[] = {Storage::kF32, Storage::kBf16, Storage::kF16, Storage::kNf4,
                                 Storage::kPlainNf4};

struct Sizes {
  int64_t rows;
  int64_t inputs;
  int64_t outputs;
};

// Around the edges of vectors, tiles, panels, slices of depth, blocks, and the decoding path.
constexpr Sizes kProductSizes[] = {{1, 1, 1},     {1, 384, 130}, {2, 7, 17},    {5, 65, 64},  {8, 44, 63},
                                   {12, 321, 5},  {13, 64, 257}, {29, 650, 33}, {7, 24, 700}, {24, 704, 72},
                                   {251, 33, 70}, {8, 32, 17},   {32, 1056, 20}};

TEST(Operations, Matmul) {
  for (const Storage storage : kStorages) {
    for (const Sizes& sizes : kProductSizes) {
      SCOPED_TRACE(testing::Message() << static_cast<int>(storage) << ": " << sizes.rows << " x "
                                      << sizes.inputs << " x " << sizes.outputs);
      expect_reference([&](Workbench& bench) {
        const auto [rows, inputs, outputs] = sizes;
        const Matrix weights[] = {bench.matrix(outputs, inputs, storage),
                                  bench.matrix(9, inputs, Storage::kBf16)};
        const op::MatmulPart parts[] = {{weights[0], {}, bench.operand(rows, 3), bench.random(3, outputs)},
                                        {weights[1], bench.random(1, 9)}};
        const Tensor x = bench.operand(rows, inputs);
        const Tensor y = bench.operand(rows, outputs + 9);
        bench.run(op::Matmul{x, parts, y, y});
        bench.run(op::Matmul{x, parts, bench.random(rows, outputs + 9), bench.random(rows, outputs + 9)});
        const op::MatmulPart rounded{weights[0], {}, parts[0].low, bench.operand(3, outputs)};
        bench.run(op::Matmul{x, {rows % 2 == 0 ? &rounded : parts, 1}, {}, bench.random(rows, outputs)});
        bench.run(op::MatmulBackward{y, weights, bench.operand(rows, 19), bench.random(19, inputs),
                                     bench.operand(rows, inputs)});
        bench.run(op::Embed{weights[0], bench.indices(rows, outputs), 1.5, bench.random(rows, inputs)});
      });
    }
  }
}

TEST(Operations, ProductGroup) {
  expect_reference([](Workbench& bench) {
    std::vector<op::Product> products;
    for (const auto [rows, inputs, outputs] : kProductSizes) {
      const bool turns = rows % 2 == 0;
      const Tensor y = bench.operand(rows, outputs);
      products.push_back({bench.operand(rows, inputs), false,
                          turns ? bench.random(outputs, inputs) : bench.random(inputs, outputs), turns, 0.5,
                          turns ? Tensor{} : y, y});
    }
    bench.run(op::ProductGroup{products});
  });
}

// As a GPU's own kernels take them: whole runs of depth, and LoRA's parameters as operands. Up to 32 rows are
// decoding's, and up to 256 the tiles' of NF4.
TEST(Operations, MatmulOfStoredWeights) {
  for (const Sizes& sizes :
       {Sizes{9, 96, 24}, {32, 1056, 16}, {33, 32, 8}, {64, 1056, 136}, {256, 160, 40}}) {
    for (const Storage storage : {Storage::kBf16, Storage::kNf4, Storage::kPlainNf4}) {
      SCOPED_TRACE(testing::Message() << static_cast<int>(storage) << ": " << sizes.rows << " rows");
      expect_reference([&](Workbench& bench) {
        const auto [rows, inputs, outputs] = sizes;
        const op::MatmulPart parts[] = {
            {bench.matrix(outputs, inputs, storage), {}, bench.operand(rows, 3), bench.operand(3, outputs)},
            {bench.matrix(8, inputs, storage), bench.random(1, 8)}};
        const Tensor y = bench.random(rows, outputs + 8);
        bench.run(op::Matmul{bench.operand(rows, inputs), parts, y, y});
      });
    }
  }
}

// As a delta net's input, and more parts than a GPU takes at once: in decoding, in NF4's tiles, and joined.
TEST(Operations, MatmulOfManyParts) {
  struct Case {
    int64_t rows;
    int64_t count;
    Storage storage;
  };
  const Case cases[] = {{3, 4, Storage::kBf16}, {3, 6, Storage::kNf4},    {3, 8, Storage::kBf16},
                        {40, 6, Storage::kNf4}, {130, 6, Storage::kBf16}, {130, 7, Storage::kBf16}};
  for (const Case& shape : cases) {
    SCOPED_TRACE(testing::Message() << shape.rows << " rows, " << shape.count << " parts");
    expect_reference([&](Workbench& bench) {
      const auto [rows, count, storage] = shape;
      const int64_t ranks = 8 * count;
      const int64_t spare = op::spare_columns(ranks);
      const Tensor low = bench.operand(rows, ranks);
      const Tensor down = bench.operand(ranks, 32, 0.2);
      std::vector<Matrix> weights;
      std::vector<op::MatmulPart> parts;
      int64_t outputs = 0;
      for (int64_t i = 0; i < count; outputs += weights[i++].rows) {
        weights.push_back(bench.matrix(i < 2 ? 40 : 8, 32, storage));
        parts.push_back(
            {weights[i], {}, low.slice_columns(8 * i, 8), bench.operand(8, weights[i].rows, 0.2)});
      }
      const Tensor x = bench.operand(rows, 32 + spare);
      const Tensor dy = bench.operand(rows, outputs + spare);
      const Tensor y = bench.random(rows, outputs);
      bench.run(op::Matmul{x.slice_columns(0, 32), parts, y, y});
      bench.run(
          op::LoraMatmul{{x.slice_columns(0, 32), parts, {}, bench.operand(rows, outputs)}, down, 2, low});
      bench.run(op::LoraMatmulBackward{
          {dy.slice_columns(0, outputs), weights, low, down, bench.operand(rows, 32)}, parts, 2});
      bench.run(op::Zero{x.slice_columns(32, spare)});
      bench.run(op::Zero{dy.slice_columns(outputs, spare)});
    });
  }
}

// Three projections, of which the second may have no LoRA and the third a bias. A GPU joins all but the first
// two cases, which have too few rows and an odd rank.
TEST(Operations, LoraMatmul) {
  struct Case {
    int64_t rows;
    int64_t inputs;
    int64_t rank;
    Storage storage;
    bool is_uniform;
  };
  const Case cases[] = {{9, 32, 8, Storage::kBf16, true},     {130, 32, 3, Storage::kBf16, true},
                        {131, 40, 16, Storage::kBf16, true},  {130, 24, 64, Storage::kF16, true},
                        {140, 64, 40, Storage::kBf16, false}, {257, 320, 8, Storage::kNf4, false}};
  for (const Case& shape : cases) {
    SCOPED_TRACE(testing::Message() << shape.rows << " rows, rank " << shape.rank);
    expect_reference([&](Workbench& bench) {
      const auto [rows, inputs, rank, storage, is_uniform] = shape;
      const int64_t ranks = (is_uniform ? 3 : 2) * rank;
      const int64_t spare = op::spare_columns(ranks);
      const int64_t wide = storage == Storage::kNf4 ? 272 : 40;
      const Matrix weights[] = {bench.matrix(wide, inputs, storage), bench.matrix(8, inputs, storage),
                                bench.matrix(16, inputs, storage)};
      const Tensor down = bench.operand(ranks, inputs, 0.2);
      for (const bool backward : {false, true}) {
        const Tensor low = bench.operand(rows, ranks);
        std::vector<op::MatmulPart> parts;
        for (int64_t first = 0; const Matrix& weight : weights) {
          parts.push_back({weight, !is_uniform && weight.rows == 16 ? bench.random(1, 16) : Tensor{}});
          if (!is_uniform && weight.rows == 8) continue;
          parts.back().low = low.slice_columns(std::exchange(first, first + rank), rank);
          parts.back().up = bench.operand(rank, weight.rows, 0.2);
        }
        const Tensor padded = bench.operand(rows, (backward ? wide + 24 : inputs) + spare);
        const Tensor input = padded.slice_columns(0, padded.columns - spare);
        if (backward) {
          bench.run(
              op::LoraMatmulBackward{{input, weights, low, down, bench.operand(rows, inputs)}, parts, 2});
        } else {
          const op::Matmul matmul{input, parts, bench.random(rows, wide + 24), bench.random(rows, wide + 24)};
          bench.run(op::LoraMatmul{matmul, down, 2, low});
        }
        bench.run(op::Zero{padded.slice_columns(input.columns, spare)});
      }
    });
  }
}

TEST(Operations, Product) {
  for (const Sizes& sizes : kProductSizes) {
    expect_reference([&](Workbench& bench) {
      const auto [rows, depth, columns] = sizes;
      for (const int form : {0, 1, 2, 3}) {
        const bool turn_a = form / 2 == 1;
        const bool turn_b = form % 2 == 1;
        const Tensor a = turn_a ? bench.operand(depth, rows) : bench.operand(rows, depth);
        const Tensor b = turn_b ? bench.random(columns, depth) : bench.operand(depth, columns);
        const Tensor y = bench.random(rows, columns);
        bench.run(op::Product{a, turn_a, b, turn_b, 0.5, turn_a ? y : Tensor{}, y});
      }
    });
  }
}

// As LoRA's down product in decoding: a GPU shares its depth out, up to 64 outputs.
TEST(Operations, DeepThinProduct) {
  for (const Sizes& sizes : {Sizes{1, 3072, 16}, {32, 2080, 21}, {2, 1056, 64}, {2, 1056, 65}}) {
    expect_reference([&](Workbench& bench) {
      const auto [rows, depth, columns] = sizes;
      const Tensor a = bench.operand(rows, depth);
      const Tensor b = bench.operand(columns, depth, 0.05);
      const Tensor y = bench.random(rows, columns);
      bench.run(op::Product{a, false, b, true, 0.5, y, y});
      bench.run(op::Product{a, false, b, true, 2, {}, bench.operand(rows, columns)});
    });
  }
}

// As LoRA's gradients over a long row, which the CPU takes in parts.
TEST(Operations, ProductOverManyTokens) {
  for (const Sizes& sizes : {Sizes{48, 8301, 16}, {250, 2100, 5}}) {
    expect_reference([&](Workbench& bench) {
      const auto [rows, depth, columns] = sizes;
      const Tensor a = bench.operand(depth, rows, 0.05);
      const Tensor b = bench.operand(depth, columns);
      bench.run(
          op::Product{a, true, b, false, 0.5, bench.random(rows, columns), bench.random(rows, columns)});
    });
  }
}

TEST(Operations, Scale) {
  for (const int64_t width : {301, 304}) {
    expect_reference([&](Workbench& bench) {
      const Tensor stream = bench.random(9, width);
      const Tensor operand = bench.operand(9, width);
      bench.run(op::Scale{bench.random(9, width), 0.22, stream, stream});
      bench.run(op::Scale{bench.random(9, width), 0.22, {}, bench.operand(9, width)});
      bench.run(op::Scale{operand, 0.3, {}, operand});
    });
  }
}

TEST(Operations, RowsMove) {
  expect_reference([](Workbench& bench) {
    const Tensor many = bench.random(150, 301);
    const Tensor few = bench.random(9, 301);
    bench.run(op::ScatterRows{many, bench.indices(150, 9), few});
    bench.run(op::GatherRows{few, bench.indices(150, 9), many});
    const Tensor places = bench.device.copy_of(std::vector<int32_t>{3, -1, 0, 8, -1});
    bench.run(op::ScatterRows{many, bench.indices(150, 5), few, places});
    bench.run(op::GatherRows{few, bench.indices(150, 5), many, places});
    bench.run(op::Zero{many.slice_columns(5, 17)});
    bench.run(op::Copy{few, bench.random(9, 301)});
  });
  expect_reference([](Workbench& bench) {
    const Tensor x = bench.operand(150, 301);
    const Tensor factors = bench.random(1, 301);
    const Tensor squares = bench.random(1, 301);
    bench.run(op::Zero{squares});
    bench.run(op::SumRows{x, x, 0.01F, squares});
    bench.run(op::SumRows{.a = x, .sums = bench.random(1, 43)});
    bench.run(op::ScaleColumns{x, factors, squares, bench.random(1, 301), bench.random(150, 301),
                               bench.random(150, 301)});
    bench.run(op::ScaleColumns{.x = x, .bias = factors, .y = x});
    bench.run(
        op::SwapColumns{bench.device.copy_of(std::vector<int32_t>{300, 0, 17}), x, bench.operand(150, 3)});
  });
  expect_reference([](Workbench& bench) {
    bench.run(op::Copy{bench.random(9, 301), bench.operand(9, 301)});
    const Tensor slots = bench.device.copy_of(std::vector<int32_t>{7, -1, 3});
    bench.run(op::AppendKv{bench.operand(3, 20), bench.operand(3, 20), slots, bench.operand(8, 20),
                           bench.operand(8, 20)});
  });
}

// Out of every other head, and back into the others.
TEST(Operations, CopyHeads) {
  for (const int64_t size : {5, 16, 44}) {
    expect_reference([&](Workbench& bench) {
      const Tensor pairs = bench.operand(7, 6 * size);
      const Tensor heads = bench.operand(7, 3 * size);
      bench.run(op::CopyHeads{pairs, 2 * size, 3, size, size, heads});
      bench.run(op::CopyHeads{heads, size, 3, size, 2 * size, pairs.slice_columns(size, 5 * size)});
      bench.run(
          op::CopyHeads{bench.random(7, 3 * size), size, 3, size - 1, size + 2, bench.random(7, 4 * size)});
    });
  }
}

TEST(Operations, Norm) {
  for (const int64_t width : {1, 15, 16, 67, 300, 2104}) {
    expect_reference([&](Workbench& bench) {
      const Tensor x = bench.random(5, width, 3);
      const Tensor weight = bench.random(1, width);
      const Tensor gradient = bench.random(5, width);
      bench.run(op::Norm{x, weight, 1e-2, {}, bench.operand(5, width)});
      bench.run(op::Norm{bench.random(5, width, 1e6), weight, 1e-6, x, bench.random(5, width)});
      bench.run(op::NormBackward{x, weight, 1e-2, bench.operand(5, width), gradient, gradient});
      const Tensor dy = bench.operand(5, width);
      bench.run(op::NormBackward{x, weight, 1e-2, dy, {}, bench.random(5, width), dy});
    });
  }
}

// Operands, as several heads or as one as wide as a whole projection.
TEST(Operations, NormOfHeads) {
  for (const std::pair<int, int>& shape : {std::pair{3, 128}, {5, 7}, {2, 12}, {1, 5120}}) {
    expect_reference([&](Workbench& bench) {
      const int64_t size = shape.second;
      const int64_t width = shape.first * size;
      const int64_t rows = size > 128 ? 1 : 4;
      const auto operand = [&] { return bench.operand(rows, width); };
      const Tensor x = bench.operand(rows, width, 3);
      const Tensor weight = bench.random(1, size);
      bench.run(op::Norm{x, weight, 1e-2, {}, operand()});
      bench.run(op::Norm{x, weight, 1e-2, bench.random(rows, width), bench.random(rows, width)});
      bench.run(op::Norm{bench.random(rows, width), weight, 1e-2, operand(), operand()});
      const Tensor dy = operand();
      bench.run(op::NormBackward{x, weight, 1e-2, dy, {}, dy, operand()});
      if (size > 128) return;  // the reference's time goes with its square
      const Tensor replaced = operand();
      bench.run(op::NormBackward{x, weight, 1e-2, replaced, bench.random(rows, width),
                                 bench.random(rows, width), replaced});
    });
  }
}

TEST(Operations, Gate) {
  using enum op::Activation;
  for (const int64_t width : {1, 15, 16, 67, 300, 2104}) {
    expect_reference([&](Workbench& bench) {
      for (const op::Activation activation : {kSilu, kGeluTanh, kSigmoid, kIdentity}) {
        for (const float scale : {4.0F, 200.0F}) {
          const Tensor both = bench.operand(5, 2 * width, scale);
          const Tensor gate = both.slice_columns(0, width);
          const Tensor up = both.slice_columns(width, width);
          bench.run(op::Gate{activation, gate, up, bench.operand(5, width)});
          const Tensor dy = bench.operand(5, width);
          bench.run(op::GateBackward{activation, gate, up, dy, gate, up, scale < 10 ? dy : Tensor{}});
        }
      }
    });
  }
}

TEST(Operations, GateWritesOverAnyInput) {
  for (const int64_t width : {19, 24}) {
    expect_reference([&](Workbench& bench) {
      const auto inputs = [&] {
        return std::array{bench.operand(3, width, 4), bench.operand(3, width), bench.operand(3, width)};
      };
      for (const int output : {0, 1}) {
        const std::array in = inputs();
        bench.run(op::Gate{op::Activation::kSigmoid, in[0], in[1], in[output]});
      }
      std::array order = {0, 1, 2};
      do {
        const std::array in = inputs();
        bench.run(op::GateBackward{op::Activation::kSilu, in[0], in[1], in[2], in[order[0]], in[order[1]],
                                   in[order[2]]});
      } while (std::next_permutation(order.begin(), order.end()));
    });
  }
}

Tensor some_origins(Workbench& bench) {
  return bench.device.copy_of(
      std::vector<RowOrigin>{{0, 1, 9}, {257, 1, 4096}, {2049, 2, 4097}, {131071, 3, 131072}});
}

TEST(Operations, Rotation) {
  for (const int64_t pairs : {3, 24, 48}) {
    expect_reference([&](Workbench& bench) {
      std::vector<double> frequencies(2 * pairs);
      for (int64_t i = 0; i < 2 * pairs; ++i) frequencies[i] = std::pow(0.9, i);
      const Tensor angles = bench.random(4, 2 * pairs);
      bench.run(op::RotaryAngles{some_origins(bench), bench.device.copy_of(frequencies).view(0, 2, pairs),
                                 4096, 1.2, angles});
      const op::Rotation plain{angles, 96, 2};
      const op::Rotation normed{angles, 96, 2, bench.random(1, 96), bench.random(1, 96), 1e-3};
      const Tensor x = bench.operand(4, 3 * 96);
      bench.run(op::Rotate{plain, x, x});
      bench.run(op::Rotate{normed, x, bench.operand(4, 3 * 96)});
      bench.run(op::RotateBackward{plain, {}, bench.operand(4, 3 * 96)});
      bench.run(op::RotateBackward{normed, x, bench.operand(4, 3 * 96)});
    });
  }
}

// Positions in the first period, at the start of the second, and far on.
TEST(Operations, RotaryAnglesGrow) {
  expect_reference([](Workbench& bench) {
    const Tensor frequencies = bench.device.copy_of(std::vector{1.0, 0.01, 0.7, 0.003}).view(0, 2, 2);
    bench.run(op::RotaryAngles{some_origins(bench), frequencies, 4096, 1.2, bench.random(4, 4), 0.1, 2049});
  });
}

TEST(Operations, Dropout) {
  expect_reference([](Workbench& bench) {
    const Random random(7, Random::Stream::kDropout);
    const Tensor x = bench.random(4, 5001);
    const Tensor y = bench.device.tensor_like(x);
    bench.run(
        op::Dropout{x, some_origins(bench), random, 0.25, bench.random(4, 5001), bench.random(4, 5001)});
    bench.run(op::Dropout{x, some_origins(bench), random, 0.25, {}, y, 11});
    const std::vector<float> values = bench.device.download(y);
    EXPECT_NEAR(std::count(values.begin(), values.end(), 0), 5001, 200);
  });
}

struct AttentionCase {
  int64_t heads;
  int64_t key_heads;
  int64_t head_size;
  int64_t window;
  float softcap;
  std::vector<Segment> segments;
};

op::AttentionInputs attention_inputs(Workbench& bench, const AttentionCase& shape, int64_t key_rows) {
  const int64_t rows = shape.segments.back().begin + shape.segments.back().length;
  return {.queries = bench.operand(rows, shape.heads * shape.head_size, 3),
          .keys = bench.operand(std::max(rows, key_rows), shape.key_heads * shape.head_size, 3),
          .values = bench.operand(std::max(rows, key_rows), shape.key_heads * shape.head_size),
          .segments = bench.device.copy_of(shape.segments),
          .head_size = shape.head_size,
          .scale = 1 / std::sqrt(static_cast<float>(shape.head_size)),
          .softcap = shape.softcap,
          .window = shape.window};
}

TEST(Operations, Attention) {
  const std::vector<Segment> shared_prompt = {
      {0, 70}, {70, 3}, {73, 61, 0, 70}, {134, 1, 0, 70}, {135, 9, 1, 3}};
  const AttentionCase cases[] = {{1, 1, 2, 0, 0, {{0, 1}}},
                                 {6, 2, 64, 0, 0, {{0, 65}, {65, 1}, {66, 22}}},
                                 {2, 1, 10, 0, 0, {{0, 200}}},
                                 {2, 2, 96, 7, 2, {{0, 130}}},
                                 {4, 1, 256, 1, 0, {{0, 18}}},
                                 {1, 1, 256, 0, 0, {{0, 70}}},
                                 {2, 1, 128, 40, 0, {{0, 3}, {3, 67}}},
                                 {1, 1, 128, 0, 0, {{0, 135}}},
                                 {1, 1, 80, 0, 0, {{0, 70}}},
                                 {1, 1, 200, 0, 4, {{0, 40}}},
                                 {1, 1, 512, 0, 0, {{0, 65}}},
                                 {3, 1, 20, 0, 0, shared_prompt},
                                 {4, 2, 16, 66, 3, shared_prompt},
                                 {1, 1, 8, 127, 0, {{0, 260}}},
                                 {1, 1, 8, 128, 0, {{0, 260}}}};
  for (const AttentionCase& shape : cases) {
    SCOPED_TRACE(testing::Message() << "heads of " << shape.head_size);
    expect_reference(
        [&](Workbench& bench) {
          const op::AttentionInputs in = attention_inputs(bench, shape, 0);
          const auto like = [&](const Tensor& other) { return bench.operand(other.rows, other.columns); };
          const Tensor y = like(in.queries);
          const Tensor log_sums = bench.random(y.rows, shape.heads);
          bench.run(op::Attend{in, y, log_sums});
          bench.run(op::AttendBackward{in, y, log_sums, like(y), like(y), like(in.keys), like(in.keys),
                                       bench.device.tensor_like(log_sums),
                                       bench.device.tensor(in.keys.rows, 2 * in.keys.columns)});
        },
        1e-5);
  }
}

TEST(Operations, AttentionOverPages) {
  for (const int64_t window : {0, 21}) {
    expect_reference(
        [&](Workbench& bench) {
          const AttentionCase shape{6, 2, 24, window, 0, {{0, 1, -1, 95}, {1, 30, -1, 50}, {31, 5}}};
          op::AttentionInputs in = attention_inputs(bench, shape, 18 * kPageTokens);
          std::vector<int32_t> pages(18);
          std::iota(pages.begin(), pages.end(), 0);
          Random(0, Random::Stream::kShuffle).shuffle(std::span(pages));
          // A sliding layer has given back the pages before its window, so they must never be read.
          for (int64_t i = 0; i < 2 && window > 0; ++i) {
            const int64_t first_seen = shape.segments[i].first_position - window + 1;
            std::fill_n(pages.begin() + 6 * i, first_seen / kPageTokens, INT32_MAX / kPageTokens);
          }
          in.pages = bench.device.copy_of(pages).view(0, 3, 6);
          bench.run(op::Attend{in, bench.operand(36, 6 * 24), bench.random(36, 6)});
        },
        1e-5);
  }
}

// One query for each sequence. Pages before the window have been given back, so their numbers lead nowhere.
TEST(Operations, AttentionInDecoding) {
  for (const int64_t window : {0, 21, 200}) {
    expect_reference(
        [&](Workbench& bench) {
          constexpr int32_t kPages = 19;
          const AttentionCase shape{4, 2, 40, window, 3, {{0, 1, -1, 300}, {1, 1, -1, 0}}};
          op::AttentionInputs in = attention_inputs(bench, shape, 2 * kPages * kPageTokens);
          std::vector<int32_t> pages(2 * kPages);
          std::iota(pages.rbegin(), pages.rend(), 0);
          if (window > 0) std::fill_n(pages.begin(), (301 - window) / kPageTokens, 1 << 20);
          in.pages = bench.device.copy_of(pages).view(0, 2, kPages);
          bench.run(op::Attend{in, bench.operand(2, 4 * 40), bench.random(2, 4)});
        },
        1e-5);
  }
}

// Groups that fill a GPU's block, fall short of it and need two; heads that fill its teams of lanes, or do
// not.
TEST(Operations, AttentionInDecodingOverGroupsAndHeadSizes) {
  const std::vector<Segment> segments = {{0, 1, -1, 132}, {1, 1, -1, 17}};
  const AttentionCase cases[] = {{2, 2, 8, 0, 0, segments},
                                 {14, 2, 64, 50, 0, segments},
                                 {1, 1, 96, 0, 0, segments},
                                 {3, 1, 128, 0, 0, segments},
                                 {4, 1, 256, 30, 5, segments}};
  for (const AttentionCase& shape : cases) {
    SCOPED_TRACE(testing::Message() << "heads of " << shape.head_size);
    expect_reference(
        [&](Workbench& bench) {
          op::AttentionInputs in = attention_inputs(bench, shape, 9 * kPageTokens);
          const std::vector pages = {8, 2, 7, 0, 1, 6, 3, 5, 4, 3, 0, 5, 8, 4, 1, 2, 7, 6};
          in.pages = bench.device.copy_of(pages).view(0, 2, 9);
          bench.run(op::Attend{in, bench.operand(2, in.queries.columns), bench.random(2, shape.heads)});
        },
        1e-5);
  }
}

TEST(Operations, LogSoftmax) {
  for (const int64_t vocabulary : {2, 17, 5003, 4200}) {
    for (const float softcap : {0.0F, 30.0F}) {
      expect_reference(
          [&](Workbench& bench) {
            const Tensor logits = bench.operand(9, vocabulary, 60);
            const Tensor tokens = bench.indices(9, vocabulary);
            const Tensor log_sums = bench.random(9, 1);
            const float temperature = vocabulary == 17 ? 0.6 : 1;
            bench.run(op::LogSoftmaxGather{logits, tokens, softcap, bench.random(9, 1), log_sums,
                                           bench.random(9, 1), temperature});
            bench.run(op::LogSoftmaxBackward{tokens, softcap, log_sums, bench.random(9, 1), logits, 8,
                                             temperature});
          },
          1e-5);
    }
  }
}

TEST(Operations, Divergence) {
  for (const int64_t vocabulary : {2, 17, 4203}) {
    for (const float beta : {0.0F, 0.4F, 1.0F}) {
      expect_reference(
          [&](Workbench& bench) {
            const Tensor tokens = bench.indices(5, vocabulary);
            const auto distribution = [&](float softcap) {
              const op::Distribution made{bench.operand(5, vocabulary, 40), softcap, bench.random(5, 1)};
              bench.run(op::LogSoftmaxGather{made.logits, tokens, softcap, bench.random(5, 1), made.log_sums,
                                             bench.random(5, 1), 2});
              return made;
            };
            const op::DivergenceInputs in{distribution(vocabulary == 17 ? 30 : 0),
                                          distribution(vocabulary == 2 ? 20 : 0), 2, beta};
            const Tensor slopes = bench.random(5, 1);
            bench.run(op::Divergence{in, bench.random(5, 1), slopes});
            bench.run(op::DivergenceBackward{in, slopes, bench.random(5, 1), 8});
          },
          2e-5);
    }
  }
}

TEST(Operations, PolicyGradient) {
  for (const bool has_old : {false, true}) {
    for (const bool has_reference : {false, true}) {
      expect_reference([&](Workbench& bench) {
        const auto column = [&](bool wanted = true) { return wanted ? bench.random(301, 1) : Tensor{}; };
        bench.run(op::PolicyGradient{column(), column(has_old), column(has_reference), column(), column(),
                                     0.8, 1.28, 0.08, column()});
      });
    }
  }
}

TEST(Operations, SampleFromALargeVocabulary) {
  for (const op::Sampling& sampling : {op::Sampling{1, 1, 50, 0.9}, {1, 0.3, 0, 0.8}, {1, 1, 5000}}) {
    expect_reference([&](Workbench& bench) {
      const Tensor logits = bench.device.tensor(3, 6001);
      bench.run(op::Copy{bench.random(3, 6001, 20), logits});
      const Tensor tokens = bench.indices(3, 1);
      bench.run(
          op::Sample{logits, 0, sampling, {}, bench.device.copy_of(std::vector{0.1F, 0.5F, 0.9F}), tokens});
      const std::vector<TokenId> drawn = bench.device.download<TokenId>(tokens);
      bench.keep({drawn.begin(), drawn.end()});
    });
  }
}

TEST(Operations, Sample) {
  const op::Sampling samplings[] = {{},
                                    {1.7},
                                    {1, 1},
                                    {1, 0.6, 5},
                                    {1, 2, 0, 0.7},
                                    {1, 1, 0, 0},
                                    {1, 1, 0, 1, 0.2},
                                    {1.3, 1.5, 20, 0.9, 0.05}};
  for (const op::Sampling& sampling : samplings) {
    expect_reference([&](Workbench& bench) {
      constexpr int64_t kRows = 20;
      constexpr int64_t kVocabulary = 301;
      const Tensor logits = bench.device.tensor(kRows, kVocabulary);  // spoiled, so not to be compared
      bench.run(op::GatherRows{bench.random(kRows, kVocabulary, 4), bench.indices(kRows, kRows), logits});
      std::vector<float> uniforms(kRows);
      std::vector<TokenId> seen(kRows * 40);
      for (int64_t i = 0; i < kRows; ++i) uniforms[i] = (i + 0.5F) / kRows;
      for (TokenId i = 0; i < kRows * 40; ++i) seen[i] = i % 40 > 35 ? -1 : i % kVocabulary;
      const Tensor tokens = bench.indices(kRows, 1);
      bench.run(op::Sample{logits, 9, sampling, bench.device.copy_of(seen).view(0, kRows, 40),
                           bench.device.copy_of(uniforms), tokens});
      const std::vector<TokenId> drawn = bench.device.download<TokenId>(tokens);
      bench.keep({drawn.begin(), drawn.end()});
    });
  }
}

// One step from any codes. The new ones may round the other way, which is one part in 255.
TEST(Operations, ByteOptimizer) {
  for (const int64_t size : {1, 257, 70001}) {
    for (const bool compares_codes : {false, true}) {
      expect_reference(
          [&](Workbench& bench) {
            const auto codes = [&](uint64_t seed) {
              std::vector<uint8_t> bytes(size);
              for (int64_t i = 0; i < size; ++i)
                bytes[i] = 20 + Random(seed, Random::Stream::kData).below(i, 235);
              const Tensor tensor = bench.device.tensor(1, size, MemoryUse::kOptimizer, DType::kU8);
              bench.device.upload(bytes, tensor);
              return tensor;
            };
            const int64_t blocks = divide_up(size, op::AdamW8::kBlock);
            const op::AdamW8 adam{{0.01, 0.9, 0.99, 1e-8, 0.1, 7, 0.5, bench.random(1, size), codes(1),
                                   codes(2), bench.random(1, size)},
                                  bench.device.copy_of(std::vector(2 * blocks, 0.3F)).view(0, blocks, 2)};
            bench.run(adam);
            bench.keep(bench.device.download(adam.scales));
            for (const Tensor& moment : {adam.update.first_moment, adam.update.second_moment}) {
              const std::vector<uint8_t> bytes = bench.device.download<uint8_t>(moment);
              if (compares_codes) bench.keep({bytes.begin(), bytes.end()});
            }
          },
          compares_codes ? 0.005 : 1e-5);
    }
  }
}

TEST(Operations, Optimizer) {
  for (const int64_t size : {1, 1025, 70001}) {
    expect_reference([&](Workbench& bench) {
      op::AdamW update{0.01,
                       0.9,
                       0.99,
                       1e-8,
                       0.1,
                       1,
                       0.5,
                       {},
                       bench.random(1, size, 0),
                       bench.random(1, size, 0),
                       bench.random(1, size)};
      for (; update.step <= 3; ++update.step) {
        update.gradient = bench.random(1, size);
        const Tensor sum = bench.device.copy_of(std::vector{-1.0});
        bench.run(op::SumOfSquares{update.gradient, sum});
        bench.keep({static_cast<float>(bench.device.download<double>(sum).front())});
        bench.run(update);
      }
    });
  }
}

}  // namespace
}  // namespace burnish::test
