#include "backends/cross_check.h"

#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "backends/expert_trials.h"
#include "backends/image_trials.h"
#include "backends/recurrence_trials.h"
#include "base/error.h"
#include "device/batch.h"

namespace burnish {
namespace {

constexpr double kFp32Tolerance = 1e-4;

// Enough rows to leave the decoding kernels, and a width that they accept.
constexpr int64_t kTrialRows = 35;
constexpr int64_t kTrialWidth = 96;
// Every warp of a decoding product has work, and the first has a second turn.
constexpr int64_t kDecodingDepth = 1056;

Tensor stream_rows(Workbench& bench) { return bench.random(kTrialRows, kTrialWidth); }
Tensor operand_rows(Workbench& bench) { return bench.operand(kTrialRows, kTrialWidth); }

// As a pass that overflowed fp16 is done again.
Scenario widened(const Scenario& scenario) {
  return [=](Workbench& bench) {
    const auto wide = bench.device.widen();
    scenario(bench);
  };
}

Tensor trial_origins(Workbench& bench) {
  return bench.device.copy_of(std::vector<RowOrigin>{{0, 1, 9}, {2049, 2, 4096}, {131071, 3, 131072}});
}

std::vector<KernelTrial> row_trials() {
  constexpr int64_t kRows = kTrialRows;
  constexpr int64_t kWidth = kTrialWidth;
  using enum op::Activation;
  return {
      {"Zero", [](Workbench& b) { b.run(op::Zero{stream_rows(b)}); }},
      {"Copy",
       [](Workbench& b) {
         b.run(op::Copy{stream_rows(b), operand_rows(b)});
       }},
      {"Scale",
       [](Workbench& b) {
         b.run(op::Scale{stream_rows(b), 0.3, stream_rows(b), stream_rows(b)});
       }},
      {"CopyHeads",
       [](Workbench& b) {
         b.run(op::CopyHeads{operand_rows(b), 32, 3, 16, 16, b.operand(kRows, 48)});
       }},
      {"GatherRows",
       [](Workbench& b) {
         b.run(op::GatherRows{stream_rows(b), b.indices(kRows, 9), stream_rows(b)});
       }},
      {"ScatterRows",
       [](Workbench& b) {
         b.run(op::ScatterRows{stream_rows(b), b.indices(kRows, 9), stream_rows(b)});
       }},
      {"SwapColumns",
       [](Workbench& b) {
         b.run(op::SwapColumns{b.indices(1, kWidth), operand_rows(b), b.operand(kRows, 1)});
       }},
      {"ScaleColumns",
       [](Workbench& b) {
         b.run(op::ScaleColumns{
             operand_rows(b), b.random(1, kWidth), {}, b.random(1, kWidth), stream_rows(b), stream_rows(b)});
       }},
      {"SumRows",
       [](Workbench& b) {
         b.run(op::SumRows{operand_rows(b), stream_rows(b), 0.5, b.random(1, kWidth)});
       }},
      {"AppendKv",
       [](Workbench& b) {
         b.run(op::AppendKv{b.operand(1, kWidth), b.operand(1, kWidth), b.indices(1, 9), operand_rows(b),
                            operand_rows(b)});
       }},
      {"Norm",
       [](Workbench& b) {
         b.run(op::Norm{b.random(3, 600, 1e6), b.random(1, 600), 1e-6, {}, b.operand(3, 600)});
         b.run(op::Norm{b.operand(3, kWidth), b.random(1, 32), 1e-6, {}, b.operand(3, kWidth)});
       }},
      {"NormBackward",
       [](Workbench& b) {
         b.run(op::NormBackward{b.random(3, 600), b.random(1, 600), 1e-6, b.operand(3, 600), b.random(3, 600),
                                b.random(3, 600), b.operand(3, 600)});
         const Tensor dy = b.operand(3, kWidth);
         b.run(op::NormBackward{b.operand(3, kWidth), b.random(1, 32), 1e-6, dy, {}, dy});
       }},
      {"Gate",
       [](Workbench& b) {
         for (const auto kind : {kSilu, kGeluTanh, kSigmoid, kIdentity})
           b.run(op::Gate{kind, b.operand(3, 40, 4), b.operand(3, 40, 4), b.operand(3, 40)});
       }},
      {"GateBackward",
       [](Workbench& b) {
         for (const auto kind : {kSilu, kGeluTanh, kSigmoid, kIdentity})
           b.run(op::GateBackward{kind, b.operand(3, 40, 4), b.operand(3, 40, 4), b.operand(3, 40),
                                  b.operand(3, 40), b.operand(3, 40), b.operand(3, 40)});
       }},
      {"Dropout",
       [](Workbench& b) {
         b.run(op::Dropout{b.operand(3, kWidth), trial_origins(b), Random(), 0.25, {}, b.operand(3, kWidth)});
       }},
      {"AddNoise",
       [](Workbench& b) {
         b.run(op::AddNoise{trial_origins(b), Random(), 50, b.random(3, kWidth)});
       }},
      {"RotaryAngles", [](Workbench& b) {
         const Tensor frequencies = b.device.copy_of(std::vector{1.0, 0.01, 0.7, 0.003}).view(0, 2, 2);
         b.run(op::RotaryAngles{trial_origins(b), frequencies, 4096, 1.2, b.random(3, 4), 0.1, 2048});
       }}};
}

// With enough rows that a GPU joins LoRA to the wide product.
void lora_trial(Workbench& b, Storage storage, bool backward) {
  constexpr int64_t kRows = 260;
  constexpr int64_t kInputs = 72;
  constexpr int64_t kOutputs = 40;
  const Tensor low = b.operand(kRows, 16);
  const Tensor down = b.operand(16, kInputs, 0.2);
  const Matrix weights[] = {b.matrix(24, kInputs, storage), b.matrix(16, kInputs, storage)};
  const op::MatmulPart parts[] = {{weights[0], {}, low.slice_columns(0, 8), b.operand(8, 24, 0.2)},
                                  {weights[1], {}, low.slice_columns(8, 8), b.operand(8, 16, 0.2)}};
  const int64_t width = backward ? kOutputs : kInputs;
  const Tensor rows = b.operand(kRows, width + op::spare_columns(16));
  const Tensor input = rows.slice_columns(0, width);
  if (backward) {
    b.run(op::LoraMatmulBackward{{input, weights, low, down, b.operand(kRows, kInputs)}, parts, 0.5});
  } else {
    b.run(op::LoraMatmul{{input, parts, {}, b.operand(kRows, kOutputs)}, down, 0.5, low});
  }
  b.run(op::Zero{rows.slice_columns(width, op::spare_columns(16))});
}

std::vector<KernelTrial> product_trials(Storage storage, std::string_view form) {
  const auto forward = [=](int64_t rows, int64_t depth) {
    return [=](Workbench& b) {
      const op::MatmulPart parts[] = {
          {b.matrix(40, depth, storage), b.random(1, 40), b.operand(rows, 8), b.operand(8, 40)},
          {b.matrix(24, depth, storage)}};
      const Tensor x = b.operand(rows, depth);
      b.run(op::Matmul{x, parts, {}, b.operand(rows, 64)});
      b.run(op::Matmul{x, parts, b.random(rows, 64), b.random(rows, 64)});
    };
  };
  return {
      {fmt::format("Embed, {}", form),
       [=](Workbench& b) {
         b.run(op::Embed{b.matrix(40, kTrialWidth, storage), b.indices(kTrialRows, 40), 9, stream_rows(b)});
       }},
      {fmt::format("Matmul, {}", form),
       storage == Storage::kNf4 ? forward(70, 544) : forward(kTrialRows, kTrialWidth)},
      {fmt::format("Matmul, {}, widened", form), widened(forward(3, kTrialWidth))},
      {fmt::format("Matmul, {}, decoding", form), forward(27, kDecodingDepth)},
      {fmt::format("LoraMatmul, {}", form), [=](Workbench& b) { lora_trial(b, storage, false); }},
      {fmt::format("LoraMatmulBackward, {}", form), [=](Workbench& b) { lora_trial(b, storage, true); }},
      {fmt::format("MatmulBackward, {}", form), [=](Workbench& b) {
         const Matrix weight = b.matrix(40, kTrialWidth, storage);
         b.run(op::MatmulBackward{b.operand(kTrialRows, 40),
                                  {&weight, 1},
                                  b.operand(kTrialRows, 8),
                                  b.operand(8, kTrialWidth, 0.2),
                                  operand_rows(b)});
       }}};
}

// As adapters that share a pass use it: each adds to its own rows and columns.
void product_group_trial(Workbench& b) {
  const Tensor y = b.operand(5, 48);
  const Tensor first = y.slice_rows(0, 2).slice_columns(8, 40);
  const Tensor second = y.slice_rows(2, 3);
  const op::Product products[] = {{b.operand(2, 3), false, b.random(3, 40), false, 2, first, first},
                                  {b.operand(3, 16), false, b.random(48, 16), true, 1, second, second}};
  b.run(op::ProductGroup{products});
}

// As LoRA uses it: down to the rank, in training and in decoding, and a parameter's gradient.
void product_trial(Workbench& b) {
  const auto down = [&](int64_t rows, int64_t depth) {
    b.run(op::Product{b.operand(rows, depth), false, b.operand(8, depth), true, 2, {}, b.operand(rows, 8)});
  };
  down(kTrialRows, kTrialWidth);
  down(2, kTrialWidth);
  down(3, kDecodingDepth);
  const Tensor gradient = b.random(8, kTrialWidth);
  b.run(op::Product{b.operand(kTrialRows, 8), true, operand_rows(b), false, 1, gradient, gradient});
}

op::AttentionInputs trial_attention(Workbench& b, int64_t heads, int64_t size,
                                    const std::vector<Segment>& segments, int64_t key_rows) {
  const int64_t rows = segments.back().begin + segments.back().length;
  return {.queries = b.operand(rows, heads * size, 2),
          .keys = b.operand(key_rows, size, 2),
          .values = b.operand(key_rows, size),
          .segments = b.device.copy_of(segments),
          .head_size = size,
          .scale = 1 / std::sqrt(static_cast<float>(size))};
}

std::vector<KernelTrial> head_trials(int64_t size) {
  const auto name = [&](const char* operation) { return fmt::format("{}, heads of {}", operation, size); };
  const auto rotation = [=](Workbench& b) {
    return op::Rotation{b.random(3, size / 2 * 2), size, 1, b.random(1, size), b.random(1, size), 1e-6};
  };
  // A prompt and its completion, each of several tiles.
  const auto attention = [=](int64_t heads, float softcap, int64_t window, bool backward) {
    return [=](Workbench& b) {
      constexpr int64_t kRows = 160;
      op::AttentionInputs in = trial_attention(b, heads, size, {{0, 70}, {70, 90, 0, 70}}, kRows);
      in.softcap = softcap;
      in.window = window;
      const op::Attend attend{in, b.operand(kRows, heads * size), b.random(kRows, heads)};
      b.run(attend);
      if (!backward) return;
      b.run(op::AttendBackward{in, attend.y, attend.log_sums, b.operand(kRows, heads * size),
                               b.operand(kRows, heads * size), b.operand(kRows, size), b.operand(kRows, size),
                               b.device.tensor(kRows, heads), b.device.tensor(kRows, 2 * size)});
    };
  };
  // One sequence decodes, and another brings `rows` more.
  const auto over_pages = [=](int32_t rows) {
    return [=](Workbench& b) {
      op::AttentionInputs in =
          trial_attention(b, 2, size, {{0, 1, -1, 140}, {1, rows, -1, 60}}, 9 * kPageTokens);
      in.pages =
          b.device.copy_of(std::vector{8, 2, 7, 0, 1, 6, 3, 5, 4, 3, 0, 5, 8, 4, 1, 2, 7, 6}).view(0, 2, 9);
      b.run(op::Attend{in, b.operand(1 + rows, 2 * size, 0.1), b.random(1 + rows, 2)});
    };
  };
  return {{name("Rotate"),
           [=](Workbench& b) {
             b.run(op::Rotate{rotation(b), b.operand(3, 2 * size), b.operand(3, 2 * size)});
           }},
          {name("RotateBackward"),
           [=](Workbench& b) {
             b.run(op::RotateBackward{rotation(b), b.operand(3, 2 * size), b.operand(3, 2 * size)});
           }},
          {name("Attend"), attention(1, 0, 0, false)},
          {name("Attend") + ", over pages", over_pages(20)},
          {name("Attend") + ", decoding", over_pages(1)},
          {name("Attend") + ", widened", widened(over_pages(2))},
          {name("AttendBackward"), attention(1, 0, 0, true)},
          {name("AttendBackward") + ", cap and window", attention(2, 5, 40, true)}};
}

void sample_trial(Workbench& b) {
  constexpr int64_t kVocabulary = 300;
  const Tensor logits = b.device.tensor(3, kVocabulary);  // spoiled, so not to be compared
  const Tensor tokens = b.indices(3, 1);
  for (const op::Sampling& sampling : {op::Sampling{}, op::Sampling{1.3, 0.8, 20, 0.9, 0.01}}) {
    b.run(op::Copy{b.random(3, kVocabulary, 4), logits});
    b.run(op::Sample{logits, 9, sampling, b.indices(3, kVocabulary),
                     b.device.copy_of(std::vector{0.1F, 0.5F, 0.9F}), tokens});
    const std::vector<TokenId> drawn = b.device.download<TokenId>(tokens);
    b.keep({drawn.begin(), drawn.end()});
  }
}

// One step from given codes, so that no result depends on how a new code was rounded.
void byte_adam_trial(Workbench& b) {
  constexpr int64_t kSize = 601;
  const auto codes = [&](int stride) {
    std::vector<uint8_t> bytes(kSize);
    for (int i = 0; i < kSize; ++i) bytes[i] = 20 + i * stride % 235;
    const Tensor tensor = b.device.tensor(1, kSize, MemoryUse::kOptimizer, DType::kU8);
    b.device.upload(bytes, tensor);
    return tensor;
  };
  const op::AdamW8 adam{
      {0.1, 0.9, 0.99, 1e-3, 0.1, 7, 0.5, b.random(1, kSize), codes(7), codes(11), b.random(1, kSize)},
      b.device.copy_of(std::vector{0.1F, 0.2F, 0.3F, 0.4F, 0.5F, 0.6F}).view(0, 3, 2)};
  b.run(adam);
  b.keep(b.device.download(adam.scales));
  for (const Tensor& moment : {adam.update.first_moment, adam.update.second_moment}) {
    const std::vector<uint8_t> bytes = b.device.download<uint8_t>(moment);
    std::vector<float> stored(bytes.begin(), bytes.end());
    // Errors are shares of the largest value. Beside this one, a code may be off by one, but not by two.
    stored.push_back(1.5 / kFp32Tolerance);
    b.keep(std::move(stored));
  }
}

op::DivergenceInputs divergence_inputs(Workbench& b, int64_t size, float beta) {
  return {{b.operand(3, size), 30, b.random(3, 1)}, {b.operand(3, size), 0, b.random(3, 1)}, 2, beta};
}

std::vector<KernelTrial> loss_trials() {
  constexpr int64_t kSize = 2501;
  static constexpr int64_t kVocabularies[] = {kSize, 2504};  // a GPU has other kernels for whole eights
  return {
      {"LogSoftmaxGather",
       [](Workbench& b) {
         for (const int64_t size : kVocabularies) {
           b.run(op::LogSoftmaxGather{b.operand(3, size, 20), b.indices(3, size), 30, b.random(3, 1),
                                      b.random(3, 1), b.random(3, 1), 0.6});
         }
       }},
      {"LogSoftmaxBackward",
       [](Workbench& b) {
         for (const int64_t size : kVocabularies) {
           b.run(op::LogSoftmaxBackward{b.indices(3, size), 30, b.random(3, 1), b.random(3, 1),
                                        b.operand(3, size), 4, 0.6});
         }
       }},
      {"Divergence",
       [](Workbench& b) {
         for (const float beta : {0.0F, 0.3F, 1.0F})
           b.run(op::Divergence{divergence_inputs(b, kSize, beta), b.random(3, 1), b.random(3, 1)});
       }},
      {"DivergenceBackward",
       [](Workbench& b) {
         for (const float beta : {0.0F, 0.3F, 1.0F})
           b.run(
               op::DivergenceBackward{divergence_inputs(b, kSize, beta), b.random(3, 1), b.random(3, 1), 4});
       }},
      {"PolicyGradient",
       [](Workbench& b) {
         const auto column = [&] { return b.random(kTrialRows, 1); };
         b.run(op::PolicyGradient{column(), column(), column(), column(), column(), 0.8, 1.3, 0.1, column()});
       }},
      {"AdamW8", byte_adam_trial},
      {"Sample", sample_trial},
      {"SumOfSquares",
       [](Workbench& b) {
         const Tensor sum = b.device.copy_of(std::vector{0.0});
         b.run(op::SumOfSquares{b.random(1, kSize), sum});
         b.keep({static_cast<float>(b.device.download<double>(sum).front())});
       }},
      {"AdamW", [](Workbench& b) {
         b.run(op::AdamW{0.1, 0.9, 0.99, 1e-3, 0.1, 2, 0.5, b.random(1, kSize), b.random(1, kSize, 0.01),
                         b.random(1, kSize, 0), b.random(1, kSize)});
       }}};
}

}  // namespace

std::vector<OperationCheck> cross_check(Backend& subject, Backend& cpu, const KernelNeeds& needs) {
  constexpr uint64_t kTrialBytes = 8 << 20;
  std::vector<OperationCheck> checks;
  const WorkbenchStyle style{subject.operand_type()};
  const auto run = [&](const std::vector<KernelTrial>& trials) {
    for (const auto& [name, scenario] : trials) {
      const Workbench::Results expected = run_scenario(scenario, cpu, style, kTrialBytes);
      try {
        checks.push_back({name,
                          largest_discrepancy(run_scenario(scenario, subject, style, kTrialBytes), expected),
                          kFp32Tolerance + expected.rounding});
      } catch (const RunError& error) {
        throw RunError(error.at(name));
      }
    }
  };
  run(row_trials());
  run(product_trials(Storage::kBf16, "bf16 weights"));
  run(product_trials(Storage::kNf4, "NF4 weights"));
  run({{"Product", product_trial}, {"ProductGroup", product_group_trial}});
  for (const int64_t size : needs.head_sizes) run(head_trials(size));
  if (needs.has_recurrences) run(recurrence_trials());
  if (!needs.image_head_sizes.empty()) run(image_trials(needs.image_head_sizes));
  if (needs.has_experts) run(expert_trials());
  run(loss_trials());
  return checks;
}

}  // namespace burnish
