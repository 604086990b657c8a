#include "backends/reference_recurrences.h"

#include "backends/reference_rows.h"
#include "device/batch.h"

namespace burnish::test::reference {
namespace {

struct Sequence {
  std::vector<int64_t> rows;
  int64_t first_own = 0;  // those before it are the parent's
  StateSlots slots;
};

std::vector<Sequence> sequences_of(const Tensor& segments, const Tensor& slots = {}) {
  std::vector<Sequence> all(segments.rows);
  for (int64_t index = 0; index < segments.rows; ++index) {
    const Segment segment = at<Segment>(segments, index);
    Sequence& sequence = all[index];
    if (segment.parent >= 0) sequence.rows = all[segment.parent].rows;
    sequence.first_own = std::ssize(sequence.rows);
    for (int64_t i = 0; i < segment.length; ++i) sequence.rows.push_back(segment.begin + i);
    if (slots) sequence.slots = at<StateSlots>(slots, index);
  }
  return all;
}

// A tensor's gradient, while it is added up.
class Total {
 public:
  explicit Total(const Tensor& target) : target_(target), values_(target.size()) {}

  void add(int64_t row, int64_t column, double value) { values_[row * target_.columns + column] += value; }
  void add(int64_t row, int64_t first, const Row& values) {
    for (const double value : values) add(row, first++, value);
  }
  void store() const {
    fill(target_, [&](int64_t i, int64_t j) { return values_[i * target_.columns + j]; });
  }

 private:
  Tensor target_;
  Row values_;
};

// ---- The convolution

// One channel of x over a sequence, after taps - 1 values of its state.
Row padded_channel(const op::Convolution& in, const Sequence& sequence, int64_t channel,
                   const Tensor& states) {
  Row x;
  for (int64_t i = 0; i < in.weight.rows - 1; ++i)
    x.push_back(sequence.slots.from < 0 ? 0 : at(states, sequence.slots.from, i * in.x.columns + channel));
  for (const int64_t row : sequence.rows) x.push_back(at(in.x, row, channel));
  return x;
}

double convolved(const op::Convolution& in, const Row& padded, int64_t channel, int64_t t) {
  return or_zero(in.bias, 0, channel) +
         sum(in.weight.rows, [&](int64_t j) { return at(in.weight, j, channel) * padded[t + j]; });
}

// ---- The delta rule

using State = std::vector<Row>;  // [key_size][value_size]

Row times(Row x, double factor) {
  for (double& value : x) value *= factor;
  return x;
}

Row minus(Row a, const Row& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] -= b[i];
  return a;
}

State times(State state, double factor) {
  for (Row& row : state) row = times(std::move(row), factor);
  return state;
}

// S x
Row along_values(const State& state, const Row& x) {
  Row result;
  for (const Row& row : state) result.push_back(dot(row, x));
  return result;
}

// S^T x
Row along_keys(const State& state, const Row& x) {
  Row result(state.front().size());
  for (size_t i = 0; i < x.size(); ++i) {
    for (size_t j = 0; j < result.size(); ++j) result[j] += state[i][j] * x[i];
  }
  return result;
}

// S += a b^T
void add_outer(State& state, const Row& a, const Row& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) state[i][j] += a[i] * b[j];
  }
}

double length_of(const Row& x) { return std::sqrt(dot(x, x) + op::DeltaInputs::kEpsilon); }

// The gradient of x, from that of x / length_of(x).
Row unit_backward(const Row& x, const Row& dy) {
  const double length = length_of(x);
  return times(minus(dy, times(x, dot(x, dy) / (length * length))), 1 / length);
}

// What one head has of one token.
struct Step {
  Step(const op::DeltaInputs& in, int64_t row, int64_t head)
      : key_column(head / in.heads_per_key() * in.key_size),
        value_column(head * in.value_size()),
        raw_query(read_row(in.queries, row, key_column, in.key_size)),
        raw_key(read_row(in.keys, row, key_column, in.key_size)),
        query(times(raw_query, 1 / length_of(raw_query) / std::sqrt(in.key_size))),
        key(times(raw_key, 1 / length_of(raw_key))),
        value(read_row(in.values, row, value_column, in.value_size())),
        beta(sigmoid(at(in.strengths, row, head))),
        rate(std::exp(double{at(in.log_rates, 0, head)})),
        decay(double{at(in.decays, row, head)} + at(in.decay_biases, 0, head)),
        retention(std::exp(-rate * std::log1p(std::exp(decay)))) {}

  Row error(const State& faded) const { return minus(value, along_keys(faded, key)); }

  State after(State state) const {
    state = times(std::move(state), retention);
    add_outer(state, key, times(error(state), beta));
    return state;
  }

  int64_t key_column;
  int64_t value_column;
  Row raw_query;
  Row raw_key;
  Row query;
  Row key;
  Row value;
  double beta;
  double rate;
  double decay;
  double retention;
};

State zero_state(const op::DeltaInputs& in) {
  State state(in.key_size, Row(in.value_size()));
  return state;
}

}  // namespace

void define(const op::Convolve& op) {
  const op::Convolution& in = op.in;
  for (const Sequence& sequence : sequences_of(in.segments, op.slots)) {
    const int64_t length = std::ssize(sequence.rows);
    for (int64_t channel = 0; channel < in.x.columns; ++channel) {
      const Row x = padded_channel(in, sequence, channel, op.states);
      for (int64_t t = sequence.first_own; t < length; ++t)
        at(op.y, sequence.rows[t], channel) = activated(in.activation, convolved(in, x, channel, t));
      for (int64_t i = 0; i < in.weight.rows - 1 && sequence.slots.to >= 0; ++i)
        at(op.states, sequence.slots.to, i * in.x.columns + channel) = x[length + i];
    }
  }
}

void define(const op::ConvolveBackward& op) {
  const op::Convolution& in = op.in;
  const int64_t taps = in.weight.rows;
  Total dx(op.dx);
  for (const Sequence& sequence : sequences_of(in.segments)) {
    for (int64_t channel = 0; channel < in.x.columns; ++channel) {
      const Row x = padded_channel(in, sequence, channel, {});
      for (int64_t t = sequence.first_own; t < std::ssize(sequence.rows); ++t) {
        const double gradient = at(op.dy, sequence.rows[t], channel) *
                                activation_slope(in.activation, convolved(in, x, channel, t));
        for (int64_t j = std::max<int64_t>(0, taps - 1 - t); j < taps; ++j)
          dx.add(sequence.rows[t - taps + 1 + j], channel, gradient * at(in.weight, j, channel));
      }
    }
  }
  dx.store();
}

void define(const op::DeltaRule& op) { define(op::DeltaRuleDecode{.in = op.in, .y = op.y}); }

void define(const op::DeltaRuleDecode& op) {
  const op::DeltaInputs& in = op.in;
  for (const Sequence& sequence : sequences_of(in.segments, op.slots)) {
    for (int64_t head = 0; head < in.heads(); ++head) {
      const auto column_of = [&](int64_t key) { return (head * in.key_size + key) * in.value_size(); };
      State state = zero_state(in);
      for (int64_t key = 0; key < in.key_size && sequence.slots.from >= 0; ++key)
        state[key] = read_row(op.states, sequence.slots.from, column_of(key), in.value_size());
      for (int64_t t = 0; t < std::ssize(sequence.rows); ++t) {
        const Step step(in, sequence.rows[t], head);
        state = step.after(std::move(state));
        if (t >= sequence.first_own)
          write_row(along_keys(state, step.query), {}, op.y, sequence.rows[t], step.value_column);
      }
      for (int64_t key = 0; key < in.key_size && sequence.slots.to >= 0; ++key)
        write_row(state[key], {}, op.states, sequence.slots.to, column_of(key));
    }
  }
}

// The chain rule on each line of the definition, with every token's state kept.
void define(const op::DeltaRuleBackward& op) {
  const op::DeltaInputs& in = op.in;
  Total d_queries(op.d_queries);
  Total d_keys(op.d_keys);
  Total d_values(op.d_values);
  Total d_strengths(op.d_strengths);
  Total d_decays(op.d_decays);
  for (const Sequence& sequence : sequences_of(in.segments)) {
    for (int64_t head = 0; head < in.heads(); ++head) {
      std::vector<State> states = {zero_state(in)};
      for (const int64_t row : sequence.rows) states.push_back(Step(in, row, head).after(states.back()));
      State d_state = zero_state(in);
      for (int64_t t = std::ssize(sequence.rows) - 1; t >= 0; --t) {
        const int64_t row = sequence.rows[t];
        const Step step(in, row, head);
        if (t >= sequence.first_own) {
          const Row dy = read_row(op.dy, row, step.value_column, in.value_size());
          const Row d_unit = times(along_values(states[t + 1], dy), 1 / std::sqrt(in.key_size));
          d_queries.add(row, step.key_column, unit_backward(step.raw_query, d_unit));
          add_outer(d_state, step.query, dy);
        }
        const State faded = times(states[t], step.retention);
        const Row error = step.error(faded);
        const Row d_update = along_keys(d_state, step.key);
        const Row d_error = times(d_update, step.beta);
        const Row d_key = minus(along_values(d_state, times(error, step.beta)), along_values(faded, d_error));
        d_keys.add(row, step.key_column, unit_backward(step.raw_key, d_key));
        d_values.add(row, step.value_column, d_error);
        d_strengths.add(row, head, dot(d_update, error) * step.beta * (1 - step.beta));
        add_outer(d_state, step.key, times(d_error, -1));
        const double dg = sum(in.key_size, [&](int64_t key) { return dot(d_state[key], faded[key]); });
        d_decays.add(row, head, -dg * step.rate * sigmoid(step.decay));
        d_state = times(std::move(d_state), step.retention);
      }
    }
  }
  for (const Total* total : {&d_queries, &d_keys, &d_values, &d_strengths, &d_decays}) total->store();
}

}  // namespace burnish::test::reference
