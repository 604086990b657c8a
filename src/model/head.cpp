#include "model/head.h"

namespace burnish {
namespace {

// The logits are linear in the head's input, so their scale is applied to that, which is far narrower.
void apply_logit_scale(const Pass& pass, const Tensor& normed) {
  if (const float scale = pass.model.spec.logit_scale; scale != 1)
    pass.device.run(op::Scale{normed, scale, {}, normed});
}

// The head may be sharded by vocabulary. NormBackward is linear in its dy, so it also adds up the shards'
// shares.
void logits_backward(const Pass& pass, const Tensor& d_logits, const Tensor& hidden) {
  Device& device = pass.device;
  const Weights& weights = pass.model.weights;
  const Tensor d_normed = device.operand(hidden.rows, hidden.columns);
  Tensor sum;
  weights.for_each_slice(Walk::kHead, [&](const VocabularySlice& slice) {
    const bool is_last = slice.first + slice.matrix.rows == d_logits.columns;
    const Tensor earlier = sum;
    if (!sum && !is_last) sum = device.tensor_like(hidden);
    device.run(op::MatmulBackward{.dy = d_logits.slice_columns(slice.first, slice.matrix.rows),
                                  .weights = {&slice.matrix, 1},
                                  .dx = d_normed});
    apply_logit_scale(pass, d_normed);
    device.run(op::NormBackward{.x = hidden,
                                .weight = weights.final_norm,
                                .epsilon = pass.model.spec.norm_epsilon,
                                .dy = d_normed,
                                .addend = earlier,
                                .dx = is_last ? hidden : sum});
  });
}

void logits_forward(const Pass& pass, const Tensor& hidden, const Tensor& logits) {
  const Weights& weights = pass.model.weights;
  const auto scope = pass.device.scope();
  const Tensor normed = pass.device.operand(hidden.rows, hidden.columns);
  pass.device.run(op::Norm{
      .x = hidden, .weight = weights.final_norm, .epsilon = pass.model.spec.norm_epsilon, .y = normed});
  apply_logit_scale(pass, normed);
  weights.for_each_slice(Walk::kHead, [&](const VocabularySlice& slice) {
    const op::MatmulPart part{.weight = slice.matrix};
    pass.device.run(op::Matmul{
        .x = normed, .parts = {&part, 1}, .y = logits.slice_columns(slice.first, slice.matrix.rows)});
  });
}

}  // namespace

Tensor compute_logits(const Pass& pass, const Tensor& hidden) {
  const Tensor logits = pass.device.tensor(hidden.rows, pass.model.spec.vocabulary, MemoryUse::kLogits);
  logits_forward(pass, hidden, logits);
  return logits;
}

TargetScores score_targets(const Pass& pass, const Tensor& hidden, int64_t chunk,
                           const Coefficients& coefficients) {
  Device& device = pass.device;
  const float softcap = pass.model.spec.logit_softcap;
  const int64_t vocabulary = pass.model.spec.vocabulary;
  const TargetScores scores{device.tensor(hidden.rows, 1), device.tensor(hidden.rows, 1)};
  // Wider logits take the same room.
  if (pass.has_fp32_logits && device.operand_type() != DType::kF32) chunk = divide_up(chunk, 2);
  const int64_t end = device.is_dry_run() ? std::min(chunk, hidden.rows) : hidden.rows;  // no chunk is larger
  for (int64_t first = 0; first < end; first += chunk) {
    const auto scope = device.scope();
    const auto part = [&](const Tensor& tensor) {
      return tensor.slice_rows(first, std::min(chunk, hidden.rows - first));
    };
    const Tensor tokens = part(pass.batch.target_tokens);
    // Operands can become their own gradient. Rows stay aligned whatever the vocabulary.
    const int64_t width = round_up(vocabulary, 8);
    const Tensor logits = (pass.has_fp32_logits ? device.tensor(tokens.rows, width, MemoryUse::kLogits)
                                                : device.operand(tokens.rows, width, MemoryUse::kLogits))
                              .slice_columns(0, vocabulary);
    logits_forward(pass, part(hidden), logits);
    const Tensor log_sums = device.tensor(logits.rows, 1);
    device.run(op::LogSoftmaxGather{logits, tokens, softcap, part(scores.log_probs), log_sums,
                                    part(scores.is_likeliest), pass.temperature});
    if (!coefficients) continue;
    device.run(op::LogSoftmaxBackward{tokens, softcap, log_sums, coefficients(part(scores.log_probs), first),
                                      logits, pass.gradient.scale, pass.temperature});
    logits_backward(pass, logits, part(hidden));
  }
  return scores;
}

}  // namespace burnish
