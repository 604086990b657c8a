#include "backends/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/reference_experts.h"
#include "backends/reference_recurrences.h"
#include "backends/reference_rows.h"
#include "device/batch.h"

namespace burnish::test::reference {
namespace {

double capped(double x, double cap) { return cap == 0 ? x : cap * std::tanh(x / cap); }
double cap_slope(double x, double cap) { return cap == 0 ? 1 : std::pow(std::cosh(x / cap), -2); }

double log_sum_exp(const Row& x) {
  const double largest = *std::max_element(x.begin(), x.end());
  return largest + std::log(sum(std::ssize(x), [&](int64_t i) { return std::exp(x[i] - largest); }));
}

void define(const op::Zero& op) {
  fill(op.y, [](int64_t, int64_t) { return 0; });
}

void define(const op::Copy& op) {
  fill(op.y, [&](int64_t i, int64_t j) { return at(op.x, i, j); });
}

void define(const op::Scale& op) {
  fill(op.y,
       [&](int64_t i, int64_t j) { return or_zero(op.addend, i, j) + double{op.factor} * at(op.x, i, j); });
}

void define(const op::CopyHeads& op) {
  for (int64_t i = 0; i < op.y.rows; ++i) {
    for (int64_t head = 0; head < op.heads; ++head)
      write_row(read_row(op.x, i, head * op.x_step, op.head_size), {}, op.y, i, head * op.y_step);
  }
}

void define(const op::Embed& op) {
  fill(op.y,
       [&](int64_t i, int64_t j) { return double{op.scale} * at(op.table, at<int32_t>(op.tokens, i), j); });
}

int32_t place_at(const Tensor& rows, const Tensor& places, int64_t i) {
  return places ? at<int32_t>(places, at<int32_t>(rows, i)) : at<int32_t>(rows, i);
}

void define(const op::GatherRows& op) {
  fill(op.y, [&](int64_t i, int64_t j) {
    const int32_t place = place_at(op.rows, op.places, i);
    return place < 0 ? at(op.y, i, j) : at(op.x, place, j);
  });
}

void define(const op::ScatterRows& op) {
  for (int64_t i = 0; i < op.x.rows; ++i) {
    if (const int32_t place = place_at(op.rows, op.places, i); place >= 0)
      write_row(read_row(op.x, i), op.y, op.y, place);
  }
}

void define(const op::SwapColumns& op) {
  for (int64_t i = 0; i < op.all.rows; ++i) {
    auto all = read_row(op.all, i);
    auto some = read_row(op.some, i);
    for (int64_t j = 0; j < op.some.columns; ++j) std::swap(all[at<int32_t>(op.columns, j)], some[j]);
    write_row(all, {}, op.all, i);
    write_row(some, {}, op.some, i);
  }
}

void define(const op::ScaleColumns& op) {
  for (int64_t i = 0; i < op.y.rows; ++i) {
    auto row = read_row(op.x, i);
    for (int64_t j = 0; j < op.y.columns; ++j) {
      row[j] *= (op.factors ? at(op.factors, 0, j) : 1) / std::sqrt(op.squares ? at(op.squares, 0, j) : 1);
      row[j] += op.bias ? at(op.bias, 0, j) : 0;
    }
    write_row(row, op.addend, op.y, i);
  }
}

void define(const op::SumRows& op) {
  auto sums = read_row(op.sums, 0);
  for (int64_t i = 0; i < op.a.rows; ++i) {
    const auto a = read_row(op.a, i);
    const auto b = op.b ? read_row(op.b, i) : decltype(a)(a.size(), 1);
    for (size_t j = 0; j < a.size(); ++j) sums[j % sums.size()] += op.scale * a[j] * b[j];
  }
  write_row(sums, {}, op.sums, 0);
}

void define(const op::AppendKv& op) {
  for (int64_t i = 0; i < op.keys.rows; ++i) {
    if (at<int32_t>(op.slots, i) < 0) continue;
    write_row(read_row(op.keys, i), {}, op.key_cache, at<int32_t>(op.slots, i));
    write_row(read_row(op.values, i), {}, op.value_cache, at<int32_t>(op.slots, i));
  }
}

void define(const op::Matmul& op) {
  int64_t first = 0;
  for (const op::MatmulPart& part : op.parts) {
    fill(op.y.slice_columns(first, part.weight.rows), [&](int64_t i, int64_t j) {
      return or_zero(op.addend, i, first + j) + or_zero(part.bias, 0, j) +
             sum(op.x.columns, [&](int64_t k) { return double{at(op.x, i, k)} * at(part.weight, j, k); }) +
             sum(part.low.columns, [&](int64_t k) { return double{at(part.low, i, k)} * at(part.up, k, j); });
    });
    first += part.weight.rows;
  }
}

void define(const op::MatmulBackward& op) {
  fill(op.dx, [&](int64_t i, int64_t j) {
    double total =
        sum(op.d_low.columns, [&](int64_t k) { return double{at(op.d_low, i, k)} * at(op.down, k, j); });
    int64_t first = 0;
    for (const Matrix& weight : op.weights) {
      total +=
          sum(weight.rows, [&](int64_t k) { return double{at(op.dy, i, first + k)} * at(weight, k, j); });
      first += weight.rows;
    }
    return total;
  });
}

void define(const op::Product& op) {
  fill(op.y, [&](int64_t i, int64_t j) {
    return or_zero(op.addend, i, j) +
           op.scale * sum(op.transpose_a ? op.a.rows : op.a.columns, [&](int64_t k) {
             return double{op.transpose_a ? at(op.a, k, i) : at(op.a, i, k)} *
                    (op.transpose_b ? at(op.b, j, k) : at(op.b, k, j));
           });
  });
}

void define(const op::ProductGroup& op) {
  for (const op::Product& product : op.products) define(product);
}

Row normed(Row x, const Tensor& weight, double epsilon) {
  const double rms = std::sqrt(dot(x, x) / std::ssize(x) + epsilon);
  for (int64_t i = 0; i < std::ssize(x); ++i) x[i] *= at(weight, 0, i) / rms;
  return x;
}

// The full Jacobian, times dy.
Row normed_backward(const Row& x, const Tensor& weight, double epsilon, const Row& dy) {
  const int64_t n = std::ssize(x);
  const double rms = std::sqrt(dot(x, x) / n + epsilon);
  Row dx(n);
  for (int64_t j = 0; j < n; ++j) {
    dx[j] = sum(n, [&](int64_t i) {
      return dy[i] * at(weight, 0, i) * ((i == j ? 1 : 0) - x[i] * x[j] / (n * rms * rms)) / rms;
    });
  }
  return dx;
}

Row centered_if(bool centers, Row x) {
  const double mean = centers ? std::accumulate(x.begin(), x.end(), 0.0) / std::ssize(x) : 0;
  for (double& value : x) value -= mean;
  return x;
}

Row normed_with_bias(const Row& x, const Tensor& weight, const Tensor& bias, double epsilon) {
  Row y = normed(centered_if(bool{bias}, x), weight, epsilon);
  for (int64_t i = 0; i < std::ssize(y); ++i) y[i] += or_zero(bias, 0, i);
  return y;
}

void define(const op::Norm& op) {
  const int64_t size = op.weight.columns;
  for (int64_t i = 0; i < op.x.rows; ++i) {
    for (int64_t first = 0; first < op.x.columns; first += size)
      write_row(normed_with_bias(read_row(op.x, i, first, size), op.weight, op.bias, op.epsilon), op.addend,
                op.y, i, first);
  }
}

void define(const op::NormBackward& op) {
  const int64_t size = op.weight.columns;
  const bool centers{op.bias};
  for (int64_t i = 0; i < op.x.rows; ++i) {
    for (int64_t first = 0; first < op.x.columns; first += size) {
      const Row x = read_row(op.x, i, first, size);
      const Row dy = read_row(op.dy, i, first, size);
      const Row d_centered = normed_backward(centered_if(centers, x), op.weight, op.epsilon, dy);
      write_row(centered_if(centers, d_centered), op.addend, op.dx, i, first);
      if (op.y) write_row(normed_with_bias(x, op.weight, op.bias, op.epsilon), {}, op.y, i, first);
    }
  }
}

void define(const op::Clamp& op) {
  fill(op.y, [&](int64_t i, int64_t j) -> double {
    const float x = at(op.x, i, j);
    if (!op.dy) return std::clamp(x, op.lowest, op.highest);
    return or_zero(op.addend, i, j) + (op.lowest < x && x < op.highest ? at(op.dy, i, j) : 0);
  });
}

void define(const op::RotaryAngles& op) {
  const int64_t pairs = op.frequencies.columns;
  fill(op.angles, [&](int64_t i, int64_t j) {
    const RowOrigin origin = at<RowOrigin>(op.origins, i);
    const std::array along = {0, origin.image.row, origin.image.column};
    const int64_t shift = op.axes ? along[at<int32_t>(op.axes, j % pairs)] - origin.image.lag : 0;
    const double angle =
        (origin.position + shift) *
        at<double>(op.frequencies, origin.sequence_length > op.long_after ? 1 : 0, j % pairs);
    const double gain = 1 + op.growth * std::log1p(std::floor(1.0 * origin.position / op.growth_period));
    return op.scale * gain * (j < pairs ? std::cos(angle) : std::sin(angle));
  });
}

Row rotated(Row x, const Row& angles, double direction) {
  for (size_t i = 0, pairs = angles.size() / 2; i < pairs; ++i) {
    const double sin = direction * angles[pairs + i];
    std::tie(x[i], x[pairs + i]) =
        std::pair(x[i] * angles[i] - x[pairs + i] * sin, x[pairs + i] * angles[i] + x[i] * sin);
  }
  return x;
}

Row angles_of_head(const op::Rotation& rotation, int64_t row, int64_t first) {
  const int64_t width = rotation.angles.columns;
  return width > rotation.head_size ? read_row(rotation.angles, row, first % width, rotation.head_size)
                                    : read_row(rotation.angles, row);
}

// Replaces each head of `y` with change(row, first column, the head's norm).
template <typename Change>
void change_heads(const op::Rotation& rotation, const Tensor& y, const Change& change) {
  for (int64_t i = 0; i < y.rows; ++i) {
    for (int64_t head = 0; head < y.columns / rotation.head_size; ++head) {
      const int64_t first = head * rotation.head_size;
      write_row(change(i, first, head < rotation.query_heads ? rotation.query_norm : rotation.key_norm), {},
                y, i, first);
    }
  }
}

void define(const op::Rotate& op) {
  change_heads(op.rotation, op.y, [&](int64_t i, int64_t first, const Tensor& norm) {
    const Row x = read_row(op.x, i, first, op.rotation.head_size);
    return rotated(norm ? normed(x, norm, op.rotation.epsilon) : x, angles_of_head(op.rotation, i, first), 1);
  });
}

void define(const op::RotateBackward& op) {
  const int64_t size = op.rotation.head_size;
  change_heads(op.rotation, op.gradient, [&](int64_t i, int64_t first, const Tensor& norm) {
    const Row dy = rotated(read_row(op.gradient, i, first, size), angles_of_head(op.rotation, i, first), -1);
    return norm ? normed_backward(read_row(op.x, i, first, size), norm, op.rotation.epsilon, dy) : dy;
  });
}

void define(const op::Gate& op) {
  fill(op.y, [&](int64_t i, int64_t j) {
    return activated(op.activation, at(op.gate, i, j)) * (op.up ? at(op.up, i, j) : 1);
  });
}

void define(const op::GateBackward& op) {
  for (int64_t i = 0; i < op.dy.rows; ++i) {
    for (int64_t j = 0; j < op.dy.columns; ++j) {
      const double gate = at(op.gate, i, j);
      const double up = op.up ? at(op.up, i, j) : 1;
      const double dy = at(op.dy, i, j);
      at(op.d_gate, i, j) = dy * up * activation_slope(op.activation, gate);
      if (op.d_up) at(op.d_up, i, j) = dy * activated(op.activation, gate);
      if (op.y) at(op.y, i, j) = activated(op.activation, gate) * up;
    }
  }
}

uint32_t random_bits(Random random, const RowOrigin& origin, int64_t column) {
  uint32_t bits = random.fork(origin.example).bits(origin.position) + column * 0x9e3779b9;
  bits = (bits ^ bits >> 16) * 0x85ebca6b;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35;
  return (bits ^ bits >> 16) >> 8;
}

void define(const op::Dropout& op) {
  fill(op.y, [&](int64_t i, int64_t j) {
    const bool dropped = random_bits(op.random, at<RowOrigin>(op.origins, i), op.first_column + j) <
                         static_cast<uint32_t>(op.probability * 0x1p24);
    return or_zero(op.addend, i, j) + (dropped ? 0 : at(op.x, i, j) / (1.0 - op.probability));
  });
}

void define(const op::AddNoise& op) {
  fill(op.y, [&](int64_t i, int64_t j) {
    const RowOrigin origin = at<RowOrigin>(op.origins, i);
    const double noise = random_bits(op.random, origin, j) * 0x1p-23 - 1;
    return at(op.y, i, j) + op.alpha / std::sqrt(origin.sequence_length * op.y.columns) * noise;
  });
}

// One head of one row, and the keys that it sees.
struct Query {
  int64_t row;
  int64_t head;
  int64_t key_column;
  std::vector<int64_t> key_rows;
  Row products;  // scaled, before the cap
  Row weights;
  double log_sum;
};

std::vector<int64_t> visible_rows(const op::AttentionInputs& in, int64_t index, int64_t position) {
  const Segment segment = at<Segment>(in.segments, index);
  std::vector<int64_t> rows;
  const int64_t row = segment.begin + position - segment.first_position;
  const int64_t last = position + (in.origins ? at<RowOrigin>(in.origins, row).image.after : 0);
  for (int64_t key = 0; key <= last; ++key) {
    if (in.window > 0 && position - key >= in.window) continue;
    if (in.pages) {
      rows.push_back(at<int32_t>(in.pages, index, key / kPageTokens) * kPageTokens + key % kPageTokens);
    } else {
      const Segment owner = key < segment.first_position ? at<Segment>(in.segments, segment.parent) : segment;
      rows.push_back(owner.begin + key - owner.first_position);
    }
  }
  return rows;
}

template <typename Visit>
void for_each_query(const op::AttentionInputs& in, const Visit& visit) {
  const int64_t size = in.head_size;
  for (int64_t index = 0; index < in.segments.rows; ++index) {
    const Segment segment = at<Segment>(in.segments, index);
    for (int64_t i = 0; i < segment.length; ++i) {
      for (int64_t head = 0; head < in.queries.columns / size; ++head) {
        Query query{segment.begin + i, head, head / (in.queries.columns / in.keys.columns) * size,
                    visible_rows(in, index, segment.first_position + i)};
        for (const int64_t key : query.key_rows) {
          query.products.push_back(in.scale * sum(size, [&](int64_t k) {
                                     return double{at(in.queries, query.row, head * size + k)} *
                                            at(in.keys, key, query.key_column + k);
                                   }));
          query.weights.push_back(capped(query.products.back(), in.softcap));
        }
        query.log_sum = log_sum_exp(query.weights);
        for (double& weight : query.weights) weight = std::exp(weight - query.log_sum);
        visit(query);
      }
    }
  }
}

void define(const op::Attend& op) {
  for_each_query(op.in, [&](const Query& query) {
    at(op.log_sums, query.row, query.head) = query.log_sum;
    for (int64_t k = 0; k < op.in.head_size; ++k) {
      at(op.y, query.row, query.head * op.in.head_size + k) = sum(std::ssize(query.weights), [&](int64_t j) {
        return query.weights[j] * at(op.in.values, query.key_rows[j], query.key_column + k);
      });
    }
  });
}

void define(const op::AttendBackward& op) {
  const int64_t size = op.in.head_size;
  const int64_t width = op.in.keys.columns;
  Row d_keys(op.in.keys.size());
  Row d_values(op.in.keys.size());
  for_each_query(op.in, [&](const Query& query) {
    const Row dy = read_row(op.dy, query.row, query.head * size, size);
    Row d_weights;
    for (const int64_t key : query.key_rows)
      d_weights.push_back(dot(dy, read_row(op.in.values, key, query.key_column, size)));
    const double mean = dot(d_weights, query.weights);
    Row d_query(size);
    for (size_t j = 0; j < query.key_rows.size(); ++j) {
      const double d_product = query.weights[j] * (d_weights[j] - mean) *
                               cap_slope(query.products[j], op.in.softcap) * op.in.scale;
      for (int64_t k = 0, key = query.key_rows[j]; k < size; ++k) {
        d_query[k] += d_product * at(op.in.keys, key, query.key_column + k);
        d_keys[key * width + query.key_column + k] +=
            d_product * at(op.in.queries, query.row, query.head * size + k);
        d_values[key * width + query.key_column + k] += query.weights[j] * dy[k];
      }
    }
    write_row(d_query, {}, op.d_queries, query.row, query.head * size);
  });
  fill(op.d_keys, [&](int64_t i, int64_t j) { return d_keys[i * width + j]; });
  fill(op.d_values, [&](int64_t i, int64_t j) { return d_values[i * width + j]; });
}

void define(const op::AddSinks& op) {
  const int64_t size = op.y.columns / op.sinks.columns;
  const auto with_sink = [&](int64_t i, int64_t head) {
    return log_sum_exp({at(op.log_sums, i, head), at(op.sinks, 0, head)});
  };
  fill(op.y, [&](int64_t i, int64_t j) {
    return at(op.y, i, j) * std::exp(at(op.log_sums, i, j / size) - with_sink(i, j / size));
  });
  fill(op.log_sums, with_sink);
}

Row capped_row(const Tensor& logits, int64_t row, double cap) {
  Row values = read_row(logits, row);
  for (double& value : values) value = capped(value, cap);
  return values;
}

void define(const op::LogSoftmaxGather& op) {
  for (int64_t i = 0; i < op.logits.rows; ++i) {
    Row logits = capped_row(op.logits, i, op.softcap);
    for (double& logit : logits) logit /= op.temperature;
    const double target = logits[at<int32_t>(op.tokens, i)];
    at(op.log_sums, i) = log_sum_exp(logits);
    at(op.log_probs, i) = target - log_sum_exp(logits);
    at(op.is_likeliest, i) =
        std::max_element(logits.begin(), logits.end()) - logits.begin() == at<int32_t>(op.tokens, i) ? 1 : 0;
  }
}

void define(const op::LogSoftmaxBackward& op) {
  fill(op.logits, [&](int64_t i, int64_t j) {
    const double probability =
        std::exp(capped(at(op.logits, i, j), op.softcap) / op.temperature - at(op.log_sums, i));
    return op.scale * at(op.coefficients, i) * (probability - (j == at<int32_t>(op.tokens, i) ? 1 : 0)) *
           cap_slope(at(op.logits, i, j), op.softcap) / op.temperature;
  });
}

// Of the student's log-probabilities, each taken as a variable of its own.
struct DivergenceOfRow {
  DivergenceOfRow(const op::DivergenceInputs& in, int64_t row) {
    const auto log_probability = [&](const op::Distribution& model, int64_t j) {
      return capped(at(model.logits, row, j), model.softcap) / in.temperature - at(model.log_sums, row);
    };
    for (int64_t j = 0; j < in.student.logits.columns; ++j) {
      const double log_p = log_probability(in.teacher, j);
      const auto term = [&](double log_q) {
        const double log_m = std::log(in.beta * std::exp(log_p) + (1 - in.beta) * std::exp(log_q));
        if (in.beta == 0) return std::exp(log_p) * (log_p - log_q);
        // Less the change in q, which sums to 0 over a distribution.
        if (in.beta == 1)
          return std::exp(log_q) * (log_q - log_p - 1) + std::exp(log_probability(in.student, j));
        return in.beta * std::exp(log_p) * (log_p - log_m) +
               (1 - in.beta) * std::exp(log_q) * (log_q - log_m);
      };
      const double log_q = log_probability(in.student, j);
      sum += term(log_q);
      slopes.push_back((term(log_q + 1e-5) - term(log_q - 1e-5)) / 2e-5);
      q.push_back(std::exp(log_q));
    }
  }

  double sum = 0;
  Row slopes;
  Row q;
};

void define(const op::Divergence& op) {
  for (int64_t i = 0; i < op.closeness.rows; ++i) {
    const DivergenceOfRow row(op.in, i);
    at(op.closeness, i) = -row.sum;
    at(op.slopes, i) = op.in.beta == 0 ? -1 : std::accumulate(row.slopes.begin(), row.slopes.end(), 0.0);
  }
}

void define(const op::DivergenceBackward& op) {
  const op::Distribution& student = op.in.student;
  std::vector<DivergenceOfRow> rows;
  rows.reserve(student.logits.rows);
  for (int64_t i = 0; i < student.logits.rows; ++i) rows.emplace_back(op.in, i);
  fill(student.logits, [&](int64_t i, int64_t j) {
    return op.scale * at(op.coefficients, i) * (rows[i].slopes[j] - rows[i].q[j] * at(op.slopes, i)) *
           cap_slope(at(student.logits, i, j), student.softcap) / op.in.temperature;
  });
}

// By finite differences of the loss itself.
void define(const op::PolicyGradient& op) {
  fill(op.coefficients, [&](int64_t i, int64_t /*j*/) {
    const double start = at(op.log_probs, i);
    const auto loss = [&](double log_prob) {
      const double ratio = std::exp(log_prob - (op.old_log_probs ? at(op.old_log_probs, i) : start));
      const double clipped = std::clamp<double>(ratio, op.lowest_ratio, op.highest_ratio);
      const double d = (op.reference_log_probs ? at(op.reference_log_probs, i) : start) - log_prob;
      return op.beta * (std::exp(d) - d - 1) -
             std::min(ratio * at(op.advantages, i), clipped * at(op.advantages, i));
    };
    return at(op.weights, i) * (loss(start - 1e-7) - loss(start + 1e-7)) / 2e-7;
  });
}

TokenId sampled(Row logits, const op::Sampling& sampling, double uniform) {
  std::vector<TokenId> kept(logits.size());
  std::iota(kept.begin(), kept.end(), 0);
  std::stable_sort(kept.begin(), kept.end(), [&](TokenId a, TokenId b) { return logits[a] > logits[b]; });
  if (sampling.temperature == 0) return kept.front();

  const double largest = logits[kept.front()];
  for (double& logit : logits) logit = std::exp((logit - largest) / sampling.temperature);
  const auto mass = [&](int64_t count) { return sum(count, [&](int64_t i) { return logits[kept[i]]; }); };
  int64_t count = sampling.top_k > 0 ? std::min(sampling.top_k, std::ssize(kept)) : std::ssize(kept);
  for (const double wanted = sampling.top_p * mass(count); count > 1 && mass(count - 1) >= wanted;) --count;
  while (logits[kept[count - 1]] < sampling.min_p) --count;

  kept.resize(count);
  std::sort(kept.begin(), kept.end());
  int64_t chosen = 0;
  for (const double point = uniform * mass(count); mass(chosen + 1) <= point;) ++chosen;
  return kept[chosen];
}

void define(const op::Sample& op) {
  for (int64_t i = 0; i < op.logits.rows; ++i) {
    Row logits = capped_row(op.logits, i, op.softcap);
    for (int64_t j = 0; j < op.seen.columns; ++j) {
      const TokenId token = at<TokenId>(op.seen, i, j);
      if (token >= 0) logits[token] *= std::pow(op.sampling.repetition_penalty, logits[token] < 0 ? 1 : -1);
    }
    at<TokenId>(op.tokens, i) = sampled(logits, op.sampling, at(op.uniforms, i));
  }
}

void define(const op::SumOfSquares& op) { at<double>(op.sum, 0) = dot(read_row(op.x, 0), read_row(op.x, 0)); }

void define(const op::AdamW& op) {
  for (int64_t i = 0; i < op.parameters.columns; ++i) {
    const double gradient = op.gradient_scale * std::exchange(at(op.gradient, 0, i), 0);
    const double first = op.beta1 * at(op.first_moment, 0, i) + (1 - op.beta1) * gradient;
    const double second = op.beta2 * at(op.second_moment, 0, i) + (1 - op.beta2) * gradient * gradient;
    const double direction = first / (1 - std::pow(op.beta1, op.step)) /
                             (std::sqrt(second / (1 - std::pow(op.beta2, op.step))) + op.epsilon);
    at(op.parameters, 0, i) -= op.learning_rate * (direction + op.weight_decay * at(op.parameters, 0, i));
    at(op.first_moment, 0, i) = first;
    at(op.second_moment, 0, i) = second;
  }
}

void define(const op::AdamW8& op) {
  constexpr int64_t kBlock = op::AdamW8::kBlock;
  op::AdamW wide = op.update;
  const int64_t size = wide.parameters.columns;
  const auto first_code = [&](int64_t i) -> uint8_t& { return at<uint8_t>(op.update.first_moment, 0, i); };
  const auto second_code = [&](int64_t i) -> uint8_t& { return at<uint8_t>(op.update.second_moment, 0, i); };
  std::vector<float> firsts(size);
  std::vector<float> seconds(size);
  for (int64_t i = 0; i < size; ++i) {
    const double t = first_code(i) / 127.0 - 1;
    firsts[i] = at(op.scales, i / kBlock, 0) * t * std::abs(t);
    seconds[i] = at(op.scales, i / kBlock, 1) * std::pow((second_code(i) + 1) / 256.0, 4);
  }
  wide.first_moment = {reinterpret_cast<uintptr_t>(firsts.data()), DType::kF32, 1, size, size};
  wide.second_moment = {reinterpret_cast<uintptr_t>(seconds.data()), DType::kF32, 1, size, size};
  define(wide);
  fill(op.scales, [&](int64_t block, int64_t which) {
    float largest = 0;
    for (int64_t i = block * kBlock; i < std::min(size, (block + 1) * kBlock); ++i)
      largest = std::max(largest, std::abs(which == 0 ? firsts[i] : seconds[i]));
    return largest;
  });
  for (int64_t i = 0; i < size; ++i) {
    const double dither = op::AdamW8::dither(i, wide.step);
    const double t = std::copysign(std::sqrt(std::abs(firsts[i]) / at(op.scales, i / kBlock, 0)), firsts[i]);
    first_code(i) = 127 * (t + 1) + dither;
    second_code(i) =
        std::max(0.0, 256 * std::pow(seconds[i] / at(op.scales, i / kBlock, 1), 0.25) - 1 + dither);
  }
}

}  // namespace

void define_steps(const Operation& operation) {
  visit_steps(operation, [](const auto& step) { define(step); });
}

}  // namespace burnish::test::reference

namespace burnish::test {

using reference::at;

uintptr_t ReferenceBackend::reserve(size_t bytes) {
  std::vector block(bytes, std::byte{0xff});
  const auto address = reinterpret_cast<uintptr_t>(block.data());
  blocks_.emplace(address, std::move(block));
  return address;
}

void ReferenceBackend::upload(std::span<const std::byte> host, const Tensor& tensor) {
  std::memcpy(&at<std::byte>(tensor, 0), host.data(), host.size());
}

void ReferenceBackend::download(const Tensor& tensor, std::span<std::byte> host) {
  std::copy_n(&at<std::byte>(tensor, 0), host.size(), host.begin());
}

void ReferenceBackend::pack(std::span<const std::byte> rows, int64_t first_row, const Matrix& matrix) {
  widen(matrix.type, rows.data(), {&at(matrix, first_row, 0), rows.size() / size_of(matrix.type)});
}

void ReferenceBackend::pack(const Nf4Matrix& values, const Matrix& matrix) {
  for (int64_t i = 0; i < matrix.rows * matrix.columns; ++i) at(matrix, 0, i) = values.value(i);
}

void ReferenceBackend::run(const Operation& operation) { reference::define_steps(operation); }

}  // namespace burnish::test
