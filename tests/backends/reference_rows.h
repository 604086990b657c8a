#pragma once

// What the reference's files share. Its tensors are all fp32 or integers, in the host's memory.

#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "device/operations.h"

namespace burnish::test::reference {

using Row = std::vector<double>;

template <typename T = float>
T& at(const Tensor& tensor, int64_t row, int64_t column = 0) {
  return *reinterpret_cast<T*>(tensor.address + (row * tensor.stride + column) * size_of(tensor.type));
}

inline float& at(const Matrix& matrix, int64_t row, int64_t column) {
  return reinterpret_cast<float*>(matrix.address)[row * matrix.columns + column];
}

inline double or_zero(const Tensor& tensor, int64_t row, int64_t column) {
  return tensor ? at(tensor, row, column) : 0;
}

inline Row read_row(const Tensor& tensor, int64_t row, int64_t first, int64_t count) {
  return {&at(tensor, row, first), &at(tensor, row, first) + count};
}
inline Row read_row(const Tensor& tensor, int64_t row) { return read_row(tensor, row, 0, tensor.columns); }

inline void write_row(const Row& values, const Tensor& addend, const Tensor& y, int64_t row,
                      int64_t first = 0) {
  for (int64_t i = 0; i < std::ssize(values); ++i)
    at(y, row, first + i) = or_zero(addend, row, first + i) + values[i];
}

template <typename Value>
void fill(const Tensor& y, const Value& value) {
  for (int64_t i = 0; i < y.rows; ++i) {
    for (int64_t j = 0; j < y.columns; ++j) at(y, i, j) = value(i, j);
  }
}

template <typename Term>
double sum(int64_t count, const Term& term) {
  double total = 0;
  for (int64_t k = 0; k < count; ++k) total += term(k);
  return total;
}

inline double dot(const Row& a, const Row& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

inline double activated(op::Activation activation, double x) {
  if (activation == op::Activation::kIdentity) return x;
  if (activation == op::Activation::kSigmoid) return sigmoid(x);
  if (activation == op::Activation::kSilu) return x * sigmoid(x);
  if (activation == op::Activation::kGelu) return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

// By finite differences.
inline double activation_slope(op::Activation activation, double x) {
  constexpr double kStep = 1e-5;
  return (activated(activation, x + kStep) - activated(activation, x - kStep)) / (2 * kStep);
}

}  // namespace burnish::test::reference
