#include "backends/self_check.h"

#include <fmt/core.h>

#include <cmath>
#include <functional>

#include "device/batch.h"
#include "device/device.h"

namespace burnish {
namespace {

// They fill no tile evenly, and are enough to leave the decoding path.
constexpr int64_t kCheckRows = 29;

class SelfCheck {
 public:
  SelfCheck(Backend& backend, int64_t width)
      : device_(backend, 1 << 18),
        width_(width),
        tolerance_(backend.precision() == "fp32"   ? 1e-4
                   : backend.precision() == "bf16" ? 0.04
                                                   : 0.1) {
    const Random random(0, Random::Stream::kData);
    for (int64_t i = 0; i < width_ * width_; ++i) {
      halves_.push_back(to_bf16(random.uniform(i) - 0.5F));
      values_.push_back(from_bf16(halves_.back()));
    }
    x_ = device_.operand(kCheckRows, width_);
    device_.run(op::Copy{device_.copy_of(values_).view(0, kCheckRows, width_), x_});
    y_ = device_.tensor_like(x_);
  }

  std::optional<std::string> run() {
    const Matrix halves = device_.matrix({.rows = width_, .columns = width_, .type = DType::kBf16});
    device_.backend().pack(std::as_bytes(std::span(halves_)), 0, halves);
    check_products("bf16", halves, [&](int64_t i) { return values_[i]; });

    const Nf4Matrix codes = quantize_nf4(width_, width_, [&](int64_t first, std::span<float> into) {
      std::copy_n(&values_[first], into.size(), into.begin());
    });
    const Matrix quantized = device_.matrix({.rows = width_, .columns = width_, .nf4 = codes.blocks});
    device_.backend().pack(codes, quantized);
    check_products("NF4", quantized, [&](int64_t i) { return codes.value(i); });

    check_attention();
    check_delta_rule();
    return fault_;
  }

 private:
  double x(int64_t row, int64_t column) const { return values_[row * width_ + column]; }

  double dot_row(int64_t row, const std::function<double(int64_t)>& other) const {
    double sum = 0;
    for (int64_t k = 0; k < width_; ++k) sum += x(row, k) * other(k);
    return sum;
  }

  // `scale` is about the size of the results.
  void expect(std::string_view what, const std::function<double(int64_t, int64_t)>& expected,
              double scale = 1) {
    std::vector<float> found(y_.size());
    widen(y_.type, device_.download<std::byte>(y_).data(), found);
    for (int64_t i = 0; i < std::ssize(found) && !fault_; ++i) {
      const double value = expected(i / width_, i % width_);
      if (!(std::abs(found[i] - value) < tolerance_ * scale))
        fault_ =
            fmt::format("{} gave {} for {}, in {}", what, found[i], value, device_.backend().precision());
    }
  }

  void check_products(std::string_view type, const Matrix& matrix,
                      const std::function<double(int64_t)>& weight) {
    const op::MatmulPart part{.weight = matrix};
    device_.run(op::Matmul{.x = x_, .parts = {&part, 1}, .y = y_});
    // The first rows again, as decoding takes them.
    device_.run(op::Matmul{.x = x_.slice_rows(0, 2), .parts = {&part, 1}, .y = y_.slice_rows(0, 2)});
    expect(fmt::format("the {} product", type), [&](int64_t row, int64_t column) {
      return dot_row(row, [&](int64_t k) { return weight(column * width_ + k); });
    });
    device_.run(op::MatmulBackward{.dy = x_, .weights = {&matrix, 1}, .dx = y_});
    expect(fmt::format("the {} product's backward", type), [&](int64_t row, int64_t column) {
      return dot_row(row, [&](int64_t k) { return weight(k * width_ + column); });
    });
  }

  void check_attention() {
    const Tensor segments = device_.copy_of(std::vector{Segment{.length = kCheckRows}});
    device_.run(
        op::Attend{.in = {.queries = x_, .keys = x_, .values = x_, .segments = segments, .head_size = width_},
                   .y = y_,
                   .log_sums = device_.tensor(kCheckRows, 1)});
    std::vector<double> shares;
    expect("attention", [&](int64_t row, int64_t column) {
      if (column == 0) shares.clear();
      double sum = 0;
      double total = 0;
      for (int64_t key = 0; key <= row; ++key) {
        if (column == 0) shares.push_back(std::exp(dot_row(row, [&](int64_t k) { return x(key, k); })));
        sum += shares[key] * x(key, column);
        total += shares[key];
      }
      return sum / total;
    });
  }

  // One head, whose queries, keys and values are all x, and whose gates are x's first two columns. Its state
  // is a sum of the earlier keys times their updates, which is cheaper to keep than the matrix.
  void check_delta_rule() {
    const Tensor zero = device_.copy_of(std::vector{0.0F});
    const Tensor segments = device_.copy_of(std::vector{Segment{.length = kCheckRows}});
    const Tensor log_rate = device_.copy_of(std::vector{-2.0F});
    device_.run(op::DeltaRule{
        {x_, x_, x_, x_.slice_columns(0, 1), x_.slice_columns(1, 1), log_rate, zero, segments, width_}, y_});
    std::vector<double> lengths;
    std::vector<double> retained;  // of each token's update
    std::vector<double> updates;
    std::vector<double> shares;
    const double scale = 1 / std::sqrt(width_);
    const auto expected = [&](int64_t row, int64_t column) {
      if (column == 0) {
        const auto overlap = [&](int64_t key) { return dot_row(row, [&](int64_t k) { return x(key, k); }); };
        lengths.push_back(std::sqrt(overlap(row)));
        shares.clear();
        for (int64_t key = 0; key < row; ++key) {
          retained[key] *= std::pow(1 + std::exp(x(row, 1)), -std::exp(-2.0));
          shares.push_back(retained[key] * overlap(key) / (lengths[row] * lengths[key]));
        }
        retained.push_back(1);
      }
      double recalled = 0;
      for (int64_t key = 0; key < row; ++key) recalled += shares[key] * updates[key * width_ + column];
      updates.push_back((x(row, column) - recalled) / (1 + std::exp(-x(row, 0))));
      return scale * (recalled + updates.back());
    };
    expect("the delta rule", expected, scale / 4);
  }

  Device device_;
  int64_t width_;
  double tolerance_;
  std::vector<uint16_t> halves_;
  std::vector<float> values_;
  Tensor x_;
  Tensor y_;
  std::optional<std::string> fault_;
};

}  // namespace

std::optional<std::string> self_check(Backend& backend) {
  // One width is ragged. The other is a whole block of NF4, which decoding needs to multiply in bytes.
  for (const int64_t width : {72, 64}) {
    if (std::optional<std::string> fault = SelfCheck(backend, width).run()) return fault;
  }
  return std::nullopt;
}

}  // namespace burnish
