#pragma once

// Choosing a row kernel's instance by what its tensors allow.

#include <algorithm>

#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/queue.h"

namespace burnish::cuda {

// The form that `tensors` share, if also `parameters` are aligned fp32. Absent tensors do not count.
inline Form common_form(const Queue& queue, std::initializer_list<Tensor> tensors,
                        std::initializer_list<Tensor> parameters = {}) {
  const auto all_are = [](std::initializer_list<Tensor> all, DType type) {
    return std::all_of(all.begin(), all.end(), [&](const Tensor& tensor) {
      return !tensor || (tensor.type == type && is_aligned(tensor) && tensor.columns % 8 == 0);
    });
  };
  const DType type = tensors.begin()->type;
  const bool is_typed =
      queue.allows(Tuned::kTypedRows) && all_are(tensors, type) && all_are(parameters, DType::kF32);
  return is_typed ? form_of(type) : Form::kAny;
}

// What a kernel of that form knows of its parameters.
template <Form kForm>
inline constexpr Form kParameters = kForm == Form::kAny ? Form::kAny : Form::kF32;

// Returns instance.operator()<form>().
template <typename Instance>
auto instance_for(Form form, const Instance& instance) {
  if (form == Form::kF32) return instance.template operator()<Form::kF32>();
  if (form == Form::kBf16) return instance.template operator()<Form::kBf16>();
  if (form == Form::kF16) return instance.template operator()<Form::kF16>();
  return instance.template operator()<Form::kAny>();
}

// For a kernel with two groups of tensors. It is typed only if both are.
template <typename Instance>
auto instance_for(Form first, Form second, const Instance& instance) {
  return instance_for(first, [&]<Form kFirst>() {
    return instance_for(second, [&]<Form kSecond>() {
      constexpr bool kTyped = kFirst != Form::kAny && kSecond != Form::kAny;
      return instance.template operator()<(kTyped ? kFirst : Form::kAny), (kTyped ? kSecond : Form::kAny)>();
    });
  });
}

}  // namespace burnish::cuda
