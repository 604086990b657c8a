#pragma once

#include <cstdint>
#include <span>
#include <variant>

#include "base/random.h"
#include "base/tensor.h"
#include "device/matrix.h"

// Everything that a backend computes. Each operation lists its inputs, then its outputs. An `addend` is
// optional, has the output's type, and may be the output itself. `dx` is the gradient of `x`.
//
// Activations are fp32, or of the backend's operand type. What is multiplied by a weight, rotated, gated or
// attended to is an operand. An operation's operands all have the operand type, or else, but for the KV
// cache, are all fp32. Parameters, angles and per-row results are fp32, but a product also takes LoRA's
// parameters as operands.
namespace burnish::op {

// ---- Moving rows

struct Zero {
  Tensor y;
};

// y = x, rounded to y's type
struct Copy {
  Tensor x;
  Tensor y;
};

// y = addend + factor * x, rounded to y's type
struct Scale {
  Tensor x;
  float factor = 1;
  Tensor addend;
  Tensor y;  // may be x
};

// y[:, h * y_step + i] = x[:, h * x_step + i], for h < heads and i < head_size. Both have one type.
struct CopyHeads {
  Tensor x;
  int64_t x_step = 0;
  int64_t heads = 0;
  int64_t head_size = 0;
  int64_t y_step = 0;
  Tensor y;
};

// y[i] = scale * table[tokens[i]]
struct Embed {
  Matrix table;
  Tensor tokens;
  float scale = 1;
  Tensor y;
};

// In the next two, with `places`, rows[i] stands for places[rows[i]], and i is passed over where that is -1.

// y[i] = x[rows[i]]
struct GatherRows {
  Tensor x;
  Tensor rows;
  Tensor y;
  Tensor places;
};

// y[rows[i]] += x[i], in the order of i
struct ScatterRows {
  Tensor x;
  Tensor rows;
  Tensor y;
  Tensor places;
};

// y = x, clamped between the bounds. With a dy, this is its backward: y = addend + dy where x lies strictly
// between them, and only the addend elsewhere.
struct Clamp {
  Tensor x;
  float lowest = 0;
  float highest = 0;
  Tensor dy;
  Tensor addend;  // only with a dy
  Tensor y;       // may be any input
};

// ---- Column by column. These take any mix of types.

// Exchanges all[:, columns[j]] with some[:, j]. No column is named twice.
struct SwapColumns {
  Tensor columns;
  Tensor all;
  Tensor some;
};

// y = addend + bias + x * factors / sqrt(squares). The last two and the bias are optional, and [1, columns].
struct ScaleColumns {
  Tensor x;
  Tensor factors;
  Tensor squares;
  Tensor bias;
  Tensor addend;
  Tensor y;  // may be x
};

// sums += scale * the sum of the rows of a * b. A row that is wider than the sums is several rows.
struct SumRows {
  Tensor a;
  Tensor b;  // optional
  float scale = 1;
  Tensor sums;  // fp32 [1, width]
};

// ---- Products

// Some of a Matmul's output columns: x weight^T + bias + low up. All but the weight are optional.
struct MatmulPart {
  Matrix weight;  // [outputs, inputs]
  Tensor bias;    // [1, outputs]
  Tensor low;     // [tokens, rank]
  Tensor up;      // [rank, outputs]
};

// y = addend + the parts, side by side
struct Matmul {
  Tensor x;
  std::span<const MatmulPart> parts;
  Tensor addend;
  Tensor y;
};

// dx = dy (the weights, stacked) + d_low down. The second term is optional.
struct MatmulBackward {
  Tensor dy;
  std::span<const Matrix> weights;
  Tensor d_low;  // [tokens, ranks]
  Tensor down;   // [ranks, inputs]
  Tensor dx;
};

// y = addend + scale * a b, where b may be a parameter
struct Product {
  Tensor a;
  bool transpose_a = false;
  Tensor b;
  bool transpose_b = false;
  float scale = 1;
  Tensor addend;
  Tensor y;
};

// Products of one operand type, of which none reads or writes another's y. A backend may run them side by
// side.
struct ProductGroup {
  std::span<const Product> products;  // at least one
};

// The next two are shorthand for their steps, which a backend may run as one product with LoRA's rank as
// extra depth. So that it can, each row of x or of dy is followed by this many elements that it may
// overwrite.
constexpr int64_t spare_columns(int64_t ranks) { return round_up(ranks, 64); }

// low = scale * x down^T, and then the Matmul, whose parts' lows are separate columns of `low`
struct LoraMatmul {
  Matmul wide;
  Tensor down;  // [ranks, inputs]
  float scale = 1;
  Tensor low;

  void for_each_step(const auto& run) const {
    run(Product{.a = wide.x, .b = down, .transpose_b = true, .scale = scale, .y = low});
    run(wide);
  }
};

// Each part's low = scale * (its columns of dy) up^T, and then the MatmulBackward, whose d_low they fill
struct LoraMatmulBackward {
  MatmulBackward wide;
  std::span<const MatmulPart> parts;
  float scale = 1;

  void for_each_step(const auto& run) const {
    for (int64_t first = 0; const MatmulPart& part : parts) {
      const Tensor dy = wide.dy.slice_columns(first, part.weight.rows);
      if (part.low) run(Product{.a = dy, .b = part.up, .transpose_b = true, .scale = scale, .y = part.low});
      first += dy.columns;
    }
    run(wide);
  }
};

// ---- Row by row

// y = addend + weight * x / sqrt(mean(x^2) + epsilon). A row that is wider than the weight is several heads,
// each of which is normed alone. With a bias it is LayerNorm: x first loses its mean, and y gains the bias.
struct Norm {
  Tensor x;  // fp32, or an operand
  Tensor weight;
  float epsilon = 0;
  Tensor addend;
  Tensor y;
  Tensor bias;  // optional
};

struct NormBackward {
  Tensor x;
  Tensor weight;
  float epsilon = 0;
  Tensor dy;
  Tensor addend;
  Tensor dx;  // may be dy
  Tensor y;   // optional, and may be dy: the Norm's result again, without an addend, while x is at hand
  Tensor bias;
};

// angles[i] = scale * gain * (cosines, then sines) of the row's position times each frequency, where
// gain = 1 + growth * ln(1 + floor(position / growth_period))
struct RotaryAngles {
  Tensor origins;
  Tensor frequencies;  // fp64 [2, pairs]; the second row is for sequences longer than `long_after`
  int32_t long_after = 0;
  float scale = 1;
  Tensor angles;  // [tokens, 2 * pairs]
  float growth = 0;
  int32_t growth_period = 1;
  Tensor axes;  // optional, [pairs, 1]: each frequency's PositionAxis. See RowOrigin::along
};

// What happens to each query and key head before attention: an optional Norm, then the rotation of each
// element i < pairs with element i + pairs. Angles that are wider than a head are several tables side by
// side, each as wide as a head, which neighbouring heads take in turn.
struct Rotation {
  Tensor angles;
  int64_t head_size = 0;
  int64_t query_heads = 0;  // the remaining heads are keys
  Tensor query_norm;
  Tensor key_norm;
  float epsilon = 0;
};

struct Rotate {
  Rotation rotation;
  Tensor x;
  Tensor y;  // may be x
};

struct RotateBackward {
  Rotation rotation;
  Tensor x;         // read only if there are norms
  Tensor gradient;  // dy on entry, dx on return
};

enum class Activation { kSilu, kGeluTanh, kSigmoid, kIdentity, kGelu };

// y = activation(gate) * up. Without an `up`, it is the activation alone, and there is no `d_up`.
struct Gate {
  Activation activation = Activation::kSilu;
  Tensor gate;
  Tensor up;
  Tensor y;  // may be either input
};

struct GateBackward {
  Activation activation = Activation::kSilu;
  Tensor gate;
  Tensor up;
  Tensor dy;
  Tensor d_gate;  // each of the three outputs may be any input
  Tensor d_up;
  Tensor y;  // optional: the Gate's result again, while its inputs are at hand
};

// y = addend + x / (1 - probability), leaving out the elements of x whose bits are below probability * 2^24.
// An element's bits are the top 24 of MurmurHash3's 32-bit finalizer of key + column * 0x9e3779b9, where
// key is the low half of random.fork(example).bits(position). It is its own backward.
struct Dropout {
  Tensor x;
  Tensor origins;
  Random random;
  float probability = 0;
  Tensor addend;
  Tensor y;
  uint32_t first_column = 0;  // what x's columns count from, if they are a part of a wider row
};

// NEFTune: y += alpha / sqrt(sequence_length * columns) * noise, which is uniform in [-1, 1): Dropout's bits
// over 2^23, less 1.
struct AddNoise {
  Tensor origins;
  Random random;
  float alpha = 0;
  Tensor y;  // fp32
};

// ---- Attention

inline constexpr int64_t kMaxHeadSize = 512;

struct AttentionInputs {
  Tensor queries;   // [tokens, heads * head_size]
  Tensor keys;      // [tokens, key heads * head_size]; with `pages`, the cache, with a row for each slot
  Tensor values;    // as keys
  Tensor segments;  // of Segment
  Tensor pages;     // optional
  int64_t head_size = 0;
  float scale = 1;
  float softcap = 0;   // scores become softcap * tanh(score / softcap); 0 for none
  int64_t window = 0;  // a query sees the last `window` positions, its own included; 0 for all
  Tensor origins;      // optional. With them, a query also sees the later rows of its own image
};

struct Attend {
  AttentionInputs in;
  Tensor y;         // as queries
  Tensor log_sums;  // [tokens, heads]: the log of each softmax's denominator
};

struct AttendBackward {
  AttentionInputs in;  // without pages
  Tensor y;
  Tensor log_sums;
  Tensor dy;
  Tensor d_queries;
  Tensor d_keys;
  Tensor d_values;
  Tensor scratch;   // as log_sums
  Tensor key_sums;  // for a CPU in bf16, more scratch: fp32, as the keys and values side by side
};

// Gives each softmax of a finished Attend one more logit, the head's sink, which has no value: log_sums
// become log(exp(log_sums) + exp(sink)), and y shrinks to match. AttendBackward then needs no change.
struct AddSinks {
  Tensor sinks;  // [1, heads]
  Tensor y;
  Tensor log_sums;
};

// Row slots[i] of each cache becomes row i of the keys and of the values, unless slots[i] is -1.
struct AppendKv {
  Tensor keys;
  Tensor values;
  Tensor slots;
  Tensor key_cache;
  Tensor value_cache;
};

// ---- Recurrences. A segment goes on from the end of its parent, and else starts from zeros. While decoding
// it has no parent, and goes on from a row of fp32 states, which its StateSlots choose.

// y[t] = activation(bias + the sum over j of weight[j] * x[t - taps + 1 + j]), for each channel alone
struct Convolution {
  static constexpr int64_t kMostTaps = 8;

  Tensor x;       // [tokens, channels]
  Tensor weight;  // [taps, channels]
  Tensor bias;    // [1, channels]; optional
  Activation activation = Activation::kIdentity;
  Tensor segments;
};

struct Convolve {
  Convolution in;
  Tensor y;
  Tensor slots;   // only while decoding
  Tensor states;  // [slots, (taps - 1) * channels]: a sequence's last rows of x, the oldest first
};

struct ConvolveBackward {
  Convolution in;
  Tensor dy;  // on return, the gradient of what the activation takes
  Tensor dx;
};

// The gated delta rule. Each head has a state S, fp32 [key_size, value_size], and does for each token
//   S = exp(g) S;   S += k (beta (v - S^T k))^T;   y = S^T q
// where beta = sigmoid(strength) and g = -exp(log_rate) * softplus(decay + decay_bias). First, q and k are
// divided by sqrt(their sum of squares + kEpsilon), and q by sqrt(key_size) too. Neighbouring heads
// have the same q and k.
struct DeltaInputs {
  static constexpr int64_t kMaxSize = 128;  // of a head's keys, and of its values
  static constexpr int64_t kChunk = 64;     // tokens that training takes at once, from a segment's start on
  static constexpr float kEpsilon = 1e-6F;

  Tensor queries;       // [tokens, key heads * key_size]
  Tensor keys;          // as queries
  Tensor values;        // [tokens, heads * value_size]
  Tensor strengths;     // operands, [tokens, heads]
  Tensor decays;        // as strengths
  Tensor log_rates;     // [1, heads]
  Tensor decay_biases;  // [1, heads]
  Tensor segments;
  int64_t key_size = 0;

  constexpr int64_t heads() const { return strengths.columns; }
  constexpr int64_t value_size() const { return values.columns / heads(); }
  constexpr int64_t heads_per_key() const { return heads() / (keys.columns / key_size); }
};

// A chunk at a time, as matrix products.
struct DeltaRule {
  DeltaInputs in;
  Tensor y;  // as values
};

// A token at a time, so that the result does not depend on how a sequence is cut into passes.
struct DeltaRuleDecode {
  DeltaInputs in;
  Tensor slots;
  Tensor states;  // [slots, heads * key_size * value_size]
  Tensor y;
};

struct DeltaRuleBackward {
  DeltaInputs in;
  Tensor dy;
  Tensor d_queries;
  Tensor d_keys;
  Tensor d_values;
  Tensor d_strengths;
  Tensor d_decays;
  // Scratch, fp32 [tokens / kChunk + 1, heads * key_size * value_size]. Each chunk but a segment's first has
  // its starting state in the row (its first token / kChunk), which no other such chunk can have.
  Tensor chunk_states;
  // Scratch, fp32 [tokens, heads * 2 * key_size]: each head's share of d_queries and d_keys.
  Tensor head_sums;
};

// ---- Experts. Each token makes a few choices of an expert. Sorted by expert and then by token, the choices
// are the rows that experts compute with, so their number does not depend on the routing.

inline constexpr int64_t kMostExperts = 1024;
inline constexpr int64_t kMostChoices = 32;  // of one token

// A token's scores are the softmax of its logits, or the sigmoid of each. It chooses the experts with the
// highest scores, the first of equals, and that many different ones even if the logits are not finite. A
// choice's weight is scale * expert_scale * score, divided if `normalizes` by epsilon + the chosen scores.
struct Routing {
  bool is_sigmoid = false;
  bool normalizes = false;
  float epsilon = 0;
  float scale = 1;
  Tensor choice_biases;  // [1, experts], added to sigmoids only to choose; optional
  Tensor expert_scales;  // [1, experts]; optional
};

struct Choices {
  Tensor experts;  // i32 [tokens, choices], the best first
  Tensor places;   // i32 [tokens, choices]: each one's sorted row
  Tensor starts;   // i32 [1, experts + 1]: each expert's first row, and then the number of rows
  Tensor weights;  // [rows, 1]
};

struct Route {
  Routing routing;
  Tensor logits;  // fp32 [tokens, experts]
  Choices choices;
  Tensor shares;  // optional, fp32 as logits: the weights, and 0 for the experts not chosen
  Tensor marks;   // optional, fp32 [tokens, 2 * experts]: 1 or 0 as each is chosen, then the logits' softmax
};

// The loss also has the term: the sum over tokens and experts of token_count * balance * softmax(logits).
struct RouteBackward {
  Routing routing;
  Tensor logits;
  Choices choices;
  Tensor d_weights;     // fp32, as the weights
  Tensor d_shares;      // optional
  Tensor balance;       // [1, experts]; optional
  Tensor token_counts;  // [tokens, 1], with `balance`
  Tensor d_logits;      // operands
};

// y[places[t, j]] = x[t], rounded to operands
struct Dispatch {
  Tensor x;
  Tensor places;
  Tensor y;
};

// y[t] = addend + the sum of the operands x[places[t, j]], in the order of j
struct Combine {
  Tensor x;
  Tensor places;
  Tensor addend;
  Tensor y;
};

// In the next four, each expert e takes its own rows, and its own part of each of LoRA's factors: those are
// [experts * rank, width], and part e is the rows from e * rank on. An expert without rows is not read.

// y = x W^T + bias + low up, where W is the expert's matrix in each of at most two stacks, side by side
struct ExpertMatmul {
  Tensor x;
  Tensor starts;
  std::span<const MatrixStack> weights;
  Tensor biases;  // [experts, outputs]; optional
  Tensor low;     // [rows, rank]; optional
  Tensor up;
  Tensor y;  // operands
};

// dx = dy W + d_low down
struct ExpertMatmulBackward {
  Tensor dy;
  Tensor starts;
  std::span<const MatrixStack> weights;
  Tensor d_low;  // optional
  Tensor down;
  Tensor dx;  // operands
};

// low = scale * x factor^T
struct ExpertLower {
  Tensor x;
  Tensor starts;
  Tensor factor;
  float scale = 1;
  Tensor low;
};

// gradient += low^T x, where the gradient is a factor's, in fp32
struct ExpertGradient {
  Tensor low;
  Tensor x;
  Tensor starts;
  Tensor gradient;
};

// y = weighting(weight) * activation(gate) * up, with one weight for each row. A row of `gate_up` is its
// gates and then its ups. But with a limit it is gpt-oss's: gates and ups alternate, and `activation(gate) *
// up` stands for g * sigmoid(steepness * g) * (clamp(up, -limit, limit) + 1), where g = min(gate, limit).
struct Gating {
  Activation activation = Activation::kSilu;
  float limit = 0;
  float steepness = 1;
  Activation weighting = Activation::kIdentity;
};

struct WeightedGate {
  Gating gating;
  Tensor gate_up;
  Tensor weights;  // fp32 [rows, 1]
  Tensor y;
};

struct WeightedGateBackward {
  Gating gating;
  Tensor gate_up;  // on return, its gradient
  Tensor weights;
  Tensor inner;      // dy on entry, and on return the WeightedGate's y again
  Tensor d_weights;  // fp32, or operands
};

// ---- From logits

// log_probs[i] = log softmax(capped logits[i] / temperature)[tokens[i]]
struct LogSoftmaxGather {
  Tensor logits;
  Tensor tokens;
  float softcap = 0;
  Tensor log_probs;
  Tensor log_sums;
  Tensor is_likeliest;  // 1 where greedy decoding gives the token, as the first of any equals; else 0
  float temperature = 1;
};

// Replaces the logits with the gradient of -scale * sum(coefficients[i] * log_probs[i]).
struct LogSoftmaxBackward {
  Tensor tokens;
  float softcap = 0;
  Tensor log_sums;
  Tensor coefficients;
  Tensor logits;
  float scale = 1;
  float temperature = 1;
};

// One model's softmax(capped logits / temperature), of which a LogSoftmaxGather has found the log_sums.
struct Distribution {
  Tensor logits;
  float softcap = 0;
  Tensor log_sums;
};

// The divergence of a student's q from a teacher's p. It is KL(p, q) for a beta of 0, and KL(q, p) for 1. In
// between it is beta KL(p, m) + (1 - beta) KL(q, m), where m = beta p + (1 - beta) q.
struct DivergenceInputs {
  Distribution student;
  Distribution teacher;
  float temperature = 1;
  float beta = 0;
};

struct Divergence {
  DivergenceInputs in;
  Tensor closeness;  // minus each row's divergence, so that it can stand for a log-probability
  Tensor slopes;     // the sum of the divergence's derivatives by each log q
};

// Replaces the student's logits with the gradient of -scale * sum(coefficients[i] * closeness[i]).
struct DivergenceBackward {
  DivergenceInputs in;
  Tensor slopes;
  Tensor coefficients;
  float scale = 1;
};

// coefficients = -d(loss) / d(log_probs) for GRPO's loss: the sum over rows of
//   weight * (beta * (exp(d) - d - 1) - min(ratio * advantage, clamp(ratio, lowest, highest) * advantage))
// where d = reference - log_prob and ratio = exp(log_prob - old). All are [targets, 1].
struct PolicyGradient {
  Tensor log_probs;
  Tensor old_log_probs;        // optional: without them the ratio is 1
  Tensor reference_log_probs;  // optional: without them d is 0
  Tensor advantages;
  Tensor weights;
  float lowest_ratio = 0;
  float highest_ratio = 0;
  float beta = 0;
  Tensor coefficients;
};

// Transformers' filters, in its order.
struct Sampling {
  float repetition_penalty = 1;
  float temperature = 0;  // 0 takes the likeliest token, the first of equals
  int64_t top_k = 0;      // 0 for all
  float top_p = 1;
  float min_p = 0;

  bool operator==(const Sampling&) const = default;
};

// Draws a token for each row, or -1 if its fp32 logits are not finite, and spoils the logits.
struct Sample {
  Tensor logits;
  float softcap = 0;
  Sampling sampling;
  Tensor seen;      // [rows, n]: the distinct tokens to penalize, padded with -1; optional
  Tensor uniforms;  // [rows, 1], in [0, 1)
  Tensor tokens;
};

// ---- The optimizer. Its tensors are single rows.

struct SumOfSquares {
  Tensor x;
  Tensor sum;  // fp64 [1, 1]
};

// PyTorch's AdamW on gradient_scale * gradient. It leaves the gradient zero.
struct AdamW {
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
  int64_t step = 1;
  double gradient_scale = 1;
  Tensor gradient;
  Tensor first_moment;
  Tensor second_moment;
  Tensor parameters;
};

// The same with a byte for each moment. Each block of them has two scales: the largest magnitude of its first
// moments, and the largest of its second. With t = code / 127 - 1, a first moment is scale * t * |t|; a
// second is scale * ((code + 1) / 256)^4, and so never 0 beside a first that is not. Moments change by less
// than a code a step, so one is stored as the floor of its exact code plus `dither`, which is right on
// average.
struct AdamW8 {
  static constexpr int64_t kBlock = 256;
  static constexpr float dither(uint32_t element, uint32_t step) {
    return static_cast<float>((element * 0x9e3779b9U + step * 0xc13fa9a9U) >> 8) * 0x1p-24F;
  }

  AdamW update;
  Tensor scales;  // [blocks, 2]; zero at first
};

}  // namespace burnish::op

namespace burnish {

using Operation = std::variant<
    op::Zero, op::Copy, op::Scale, op::CopyHeads, op::Embed, op::GatherRows, op::ScatterRows, op::Clamp,
    op::SwapColumns, op::ScaleColumns, op::SumRows, op::Matmul, op::MatmulBackward, op::Product,
    op::ProductGroup, op::LoraMatmul, op::LoraMatmulBackward, op::Norm, op::NormBackward, op::RotaryAngles,
    op::Rotate, op::RotateBackward, op::Gate, op::GateBackward, op::Dropout, op::AddNoise, op::Attend,
    op::AttendBackward, op::AddSinks, op::AppendKv, op::Convolve, op::ConvolveBackward, op::DeltaRule,
    op::DeltaRuleDecode, op::DeltaRuleBackward, op::Route, op::RouteBackward, op::Dispatch, op::Combine,
    op::ExpertMatmul, op::ExpertMatmulBackward, op::ExpertLower, op::ExpertGradient, op::WeightedGate,
    op::WeightedGateBackward, op::LogSoftmaxGather, op::LogSoftmaxBackward, op::Divergence,
    op::DivergenceBackward, op::PolicyGradient, op::Sample, op::SumOfSquares, op::AdamW, op::AdamW8>;

// Calls run(op) on the operation, or on each of the steps that it is shorthand for.
void visit_steps(const Operation& operation, const auto& run) {
  std::visit(
      [&](const auto& op) {
        if constexpr (requires { op.wide; }) {
          op.for_each_step(run);
        } else {
          run(op);
        }
      },
      operation);
}

}  // namespace burnish
