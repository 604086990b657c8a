#pragma once

// From logits to log-probabilities, gradients and sampled tokens.

#include "backends/cpu/kernels/rows.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

HWY_INLINE float largest_of(const Row values, int64_t n) {
  Floats largest = splat(-INFINITY);
  for (int64_t i = 0; i < n; i += kLanes) largest = hn::Max(largest, values.at(i, n, -INFINITY));
  return max_of(largest);
}

HWY_INLINE float soft_cap(float logit, float cap) { return hn::GetLane(soft_cap(splat(logit), cap)); }

// The sum of term(i) over vectors. A vocabulary has enough tiny terms to get lost in one fp32 sum.
template <typename Term>
HWY_INLINE double sum_in_runs(int64_t n, const Term& term) {
  constexpr int64_t kRun = 64 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < n; first += kRun) {
    Floats sum = splat(0);
    for (int64_t i = first; i < std::min(first + kRun, n); i += kLanes) {
      sum += HWY_LIKELY(n - i >= kLanes) ? term(i) : hn::IfThenElseZero(hn::FirstN(kFloats, n - i), term(i));
    }
    total += sum_of(sum);
  }
  return total;
}

inline void execute(ThreadPool& pool, const op::LogSoftmaxGather& op) {
  for_each_row(pool, op.logits, [&](int64_t row) {
    const Row logits(op.logits, row);
    const int64_t n = op.logits.columns;
    const float cap = op.softcap;
    const float sharpness = 1 / op.temperature;
    const float largest = soft_cap(largest_of(logits, n), cap) * sharpness;
    const double log_sum = largest + std::log(sum_in_runs(n, [&](int64_t i) {
                             return exp(soft_cap(logits.at(i, n), cap) * splat(sharpness) - splat(largest));
                           }));
    *row_of(op.log_sums, row) = log_sum;
    const TokenId token = *row_of<TokenId>(op.tokens, row);
    const float target = soft_cap(logits[token], cap) * sharpness;
    *row_of(op.log_probs, row) = target - log_sum;
    *row_of(op.is_likeliest, row) =
        target >= largest && (token == 0 || largest_of(logits, token) < logits[token]) ? 1 : 0;
  });
}

inline void execute(ThreadPool& pool, const op::LogSoftmaxBackward& op) {
  for_each_row(pool, op.logits, [&](int64_t row) {
    const Row logits(op.logits, row);
    const float cap = op.softcap;
    const Floats log_sum = splat(*row_of(op.log_sums, row));
    const Floats coefficient = splat(*row_of(op.coefficients, row) * op.scale / op.temperature);
    const Floats sharpness = splat(1 / op.temperature);
    const auto gradient = [&](Floats logit, float wanted) {
      const Floats capped = soft_cap(logit, cap);
      return (exp(capped * sharpness - log_sum) - splat(wanted)) * coefficient * soft_cap_slope(capped, cap);
    };
    const TokenId token = *row_of<TokenId>(op.tokens, row);
    const Floats target_gradient = gradient(splat(logits[token]), 1);
    for (int64_t i = 0, n = op.logits.columns; i < n; i += kLanes)
      logits.set(i, n, gradient(logits.at(i, n), 0));
    logits.set(token, token + 1, target_gradient);
  });
}

// What each token adds to a row's divergence, and the derivative of that by the student's log-probability.
class DivergenceRow {
 public:
  struct Terms {
    Floats divergence;
    Floats slope;
    Floats capped;  // the student's logit
    Floats q;
  };

  HWY_INLINE DivergenceRow(const op::DivergenceInputs& in, int64_t row)
      : in_(in),
        student_(in.student.logits, row),
        teacher_(in.teacher.logits, row),
        student_sum_(*row_of(in.student.log_sums, row)),
        teacher_sum_(*row_of(in.teacher.log_sums, row)) {}

  HWY_INLINE Terms at(int64_t i) const {
    const int64_t n = in_.student.logits.columns;
    const Floats sharpness = splat(1 / in_.temperature);
    const Floats capped = soft_cap(student_.at(i, n), in_.student.softcap);
    const Floats log_q = capped * sharpness - splat(student_sum_);
    const Floats log_p = soft_cap(teacher_.at(i, n), in_.teacher.softcap) * sharpness - splat(teacher_sum_);
    const Floats q = exp(log_q);
    const Floats p = exp(log_p);
    if (in_.beta == 0) return {p * (log_p - log_q), hn::Neg(p), capped, q};
    if (in_.beta == 1) return {q * (log_q - log_p), q * (log_q - log_p), capped, q};
    // Where both have rounded to 0, the floor keeps their terms 0.
    const Floats log_m =
        hn::Log(kFloats, hn::Max(splat(in_.beta) * p + splat(1 - in_.beta) * q, splat(FLT_MIN)));
    const Floats of_student = splat(1 - in_.beta) * q * (log_q - log_m);
    return {splat(in_.beta) * p * (log_p - log_m) + of_student, of_student, capped, q};
  }

 private:
  const op::DivergenceInputs& in_;
  Row student_;
  Row teacher_;
  float student_sum_;
  float teacher_sum_;
};

inline void execute(ThreadPool& pool, const op::Divergence& op) {
  for_each_row(pool, op.in.student.logits, [&](int64_t row) {
    const DivergenceRow terms(op.in, row);
    const int64_t n = op.in.student.logits.columns;
    const double divergence = sum_in_runs(n, [&](int64_t i) { return terms.at(i).divergence; });
    *row_of(op.closeness, row) = -divergence;
    *row_of(op.slopes, row) = op.in.beta == 0 ? -1
                              : op.in.beta == 1
                                  ? divergence
                                  : sum_in_runs(n, [&](int64_t i) { return terms.at(i).slope; });
  });
}

inline void execute(ThreadPool& pool, const op::DivergenceBackward& op) {
  const op::Distribution& student = op.in.student;
  for_each_row(pool, student.logits, [&](int64_t row) {
    const DivergenceRow terms(op.in, row);
    const Row logits(student.logits, row);
    const Floats slopes = splat(*row_of(op.slopes, row));
    const Floats coefficient = splat(*row_of(op.coefficients, row) * op.scale / op.in.temperature);
    for (int64_t i = 0, n = student.logits.columns; i < n; i += kLanes) {
      const DivergenceRow::Terms own = terms.at(i);
      logits.set(i, n,
                 (own.slope - own.q * slopes) * coefficient * soft_cap_slope(own.capped, student.softcap));
    }
  });
}

inline void execute(ThreadPool& /*pool*/, const op::PolicyGradient& op) {
  for (int64_t row = 0; row < op.log_probs.rows; ++row) {
    const auto odds = [&](const Tensor& other) {
      return other ? std::exp(*row_of(op.log_probs, row) - *row_of(other, row)) : 1;
    };
    const float ratio = odds(op.old_log_probs);
    const float advantage = *row_of(op.advantages, row);
    const bool is_clipped = advantage > 0 ? ratio > op.highest_ratio : ratio < op.lowest_ratio;
    *row_of(op.coefficients, row) =
        *row_of(op.weights, row) *
        ((is_clipped ? 0 : ratio * advantage) + op.beta * (1 / odds(op.reference_log_probs) - 1));
  }
}

// The sum of the weights that are at least `floor`, or else their number.
HWY_INLINE double measure_from(const float* weights, int64_t n, float floor, bool count) {
  return sum_in_runs(n, [&](int64_t i) {
    const Floats weight = load(weights + i, n - i);
    return hn::IfThenElseZero(weight >= splat(floor), count ? splat(1) : weight);
  });
}

// Copies the weights that are at least `floor`, and returns their number; or 0 if they do not fit.
inline int64_t copy_from_floor(const float* weights, int64_t n, float floor, std::span<float> kept) {
  size_t count = 0;
  for (int64_t first = 0; first < n; first += kLanes) {
    if (hn::AllFalse(kFloats, load(weights + first, n - first) >= splat(floor))) continue;
    if (count + kLanes > kept.size()) return 0;
    for (int64_t i = first; i < std::min(first + kLanes, n); ++i) {
      if (weights[i] >= floor) kept[count++] = weights[i];
    }
  }
  return count;
}

// The highest floor, from `floor` up to 1, that leaves a measure of `wanted`. Positive floats are ordered as
// their bits, so 30 passes find it exactly, with no sort. After a few, little is left above the floor, and
// the rest pass over a copy of that alone.
inline float raise_floor(const float* weights, int64_t n, float floor, bool count, double wanted) {
  std::array<float, 4096> few;
  auto low = std::bit_cast<int32_t>(floor);
  for (auto high = std::bit_cast<int32_t>(1.0F); low < high;) {
    const int64_t kept =
        n > std::ssize(few) ? copy_from_floor(weights, n, std::bit_cast<float>(low), few) : 0;
    if (kept > 0) {
      weights = few.data();
      n = kept;
    }
    const int32_t middle = high - (high - low) / 2;
    if (measure_from(weights, n, std::bit_cast<float>(middle), count) >= wanted) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return std::bit_cast<float>(low);
}

inline TokenId draw(float* logits, int64_t n, const op::Sampling& sampling, float uniform) {
  const float largest = largest_of(Row(logits), n);
  if (!std::isfinite(largest)) return -1;
  const auto likeliest = static_cast<TokenId>(std::find(logits, logits + n, largest) - logits);
  if (sampling.temperature == 0) return likeliest;

  float* weights = logits;  // relative to the likeliest token's
  for (int64_t i = 0; i < n; i += kLanes) {
    store(exp((load(logits + i, n - i) - splat(largest)) / splat(sampling.temperature)), weights + i, n - i);
  }
  float floor = 0;
  if (sampling.top_k > 0 && sampling.top_k < n) floor = raise_floor(weights, n, floor, true, sampling.top_k);
  if (sampling.top_p < 1) {
    floor = raise_floor(weights, n, floor, false, sampling.top_p * measure_from(weights, n, floor, false));
  }
  floor = std::max(floor, sampling.min_p);
  double left = uniform * measure_from(weights, n, floor, false);
  for (TokenId token = 0; token < n; ++token) {
    if (weights[token] >= floor && (left -= weights[token]) < 0) return token;
  }
  return likeliest;
}

inline void execute(ThreadPool& pool, const op::Sample& op) {
  for_each_row(pool, op.logits, [&](int64_t row) {
    float* logits = row_of(op.logits, row);
    const int64_t n = op.logits.columns;
    for (int64_t i = 0; i < n && op.softcap != 0; i += kLanes)
      store(soft_cap(load(logits + i, n - i), op.softcap), logits + i, n - i);
    const float penalty = op.sampling.repetition_penalty;
    for (const TokenId token : std::span(row_of<TokenId>(op.seen, row), op.seen.columns)) {
      if (token >= 0) logits[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
    }
    *row_of<TokenId>(op.tokens, row) = draw(logits, n, op.sampling, *row_of(op.uniforms, row));
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
