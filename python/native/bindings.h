#pragma once

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "loading/model_options.h"
#include "native/call.h"

namespace burnish::python {

// A command's defaults under `keys`, which is JSON: {"optimizer.learning_rate": [value, where it was set]}.
Settings settings_from(const std::string& command, const std::string& keys);
ModelOptions model_options_from(const Settings& settings, const Log& log);

// What `work` returns, given callbacks that speak to the listener. It runs without the GIL.
auto result_of(nb::handle listener, const auto& work) {
  Call call(listener);
  std::optional<decltype(work(call.callbacks()))> result;
  call.run([&] { result.emplace(work(call.callbacks())); });
  return std::move(*result);
}

void bind_images(nb::module_& module);
void bind_model(nb::module_& module);
void bind_rows(nb::module_& module);
void bind_text(nb::module_& module);

}  // namespace burnish::python
