#include "model/adapter.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace burnish {
namespace {

std::string_view last_name(std::string_view path) { return path.substr(path.rfind('.') + 1); }

// `target`, with a last name of Llama's replaced by that of the projection that does the same job here.
std::string in_own_names(const ParameterTable& table, const std::string& target) {
  const std::string_view name = last_name(target);
  for (const Parameter& parameter : table) {
    if (parameter.may_adapt && std::ranges::count(parameter.sections, name, &Section::llama_name) > 0)
      return target.substr(0, target.size() - name.size()).append(last_name(parameter.module));
  }
  return target;
}

[[noreturn]] void refuse_target(const ParameterTable& table, const std::string& target) {
  std::vector<std::string> names;
  for (const Parameter& parameter : table) {
    const std::string_view name = last_name(parameter.module);
    if (parameter.may_adapt && std::ranges::count(names, name) == 0) names.emplace_back(name);
  }
  throw InputError(
      "@model.lora_targets: '{}' is not a projection that can be adapted. Choose from {}, or all-linear",
      excerpt(target), join(names));
}

ParameterTable adapted_parameters(const ModelSpec& model, const AdapterSpec& spec) {
  ParameterTable table = list_parameters(model);
  std::erase_if(table, [&](const Parameter& parameter) { return !spec.adapts(parameter); });
  return table;
}

}  // namespace

std::set<std::string> select_modules(const ModelSpec& model, const std::vector<std::string>& targets,
                                     const Log& log) {
  if (targets.empty())
    throw InputError("@model.lora_targets is empty. Name a projection, such as [q_proj,v_proj]");
  const ParameterTable table = list_parameters(model);
  std::set<std::string> modules;
  std::vector<std::string> renamed;
  for (const std::string& asked : targets) {
    const std::string target = in_own_names(table, asked);
    if (target != asked) renamed.push_back(fmt::format("{} adapts {}", asked, target));
    bool found = false;
    for (const Parameter& parameter : table) {
      const bool named = ("." + model.module_prefix + parameter.module).ends_with("." + target);
      if (!parameter.may_adapt || (!named && target != "all-linear")) continue;
      modules.insert(parameter.module);
      found = true;
    }
    if (!found) refuse_target(table, asked);
  }
  if (!renamed.empty())
    log.info("This model fuses its projections, and each fused matrix takes one adapter: {}", join(renamed));
  return modules;
}

std::set<std::string> target_names(const ModelSpec& model, const AdapterSpec& spec) {
  std::set<std::string> short_names;
  std::set<std::string> paths;
  for (const std::string& module : spec.modules) {
    short_names.emplace(last_name(module));
    paths.insert(model.module_prefix + module);
  }
  const bool in_every_layer = short_names.size() * model.layers.size() == paths.size();
  return in_every_layer && model.module_prefix == "model." ? short_names : paths;
}

int64_t adapter_parameters(const ModelSpec& model, const AdapterSpec& spec) {
  int64_t count = 0;
  for (const Parameter& parameter : adapted_parameters(model, spec))
    count += spec.rank * (parameter.shape[0] + parameter.shape[1]);
  return count;
}

Adapter::Adapter(Device& device, const ModelSpec& model, AdapterSpec spec)
    : spec_(std::move(spec)), set_(device, adapter_parameters(model, spec_)) {
  // Each Linear has all its pairs' `down` first, so that they stack, and then each pair's `up`.
  for (const Parameter& parameter : adapted_parameters(model, spec_)) {
    linears_[parameter.linear].pairs.push_back({parameter.module,
                                                parameter.projection,
                                                {.columns = parameter.shape[1]},
                                                {.columns = parameter.shape[0]}});
  }
  for (auto& [index, linear] : linears_) {
    for (LoraPair& pair : linear.pairs) pair.down = set_.add(pair.module, spec_.rank, pair.down.columns);
    for (LoraPair& pair : linear.pairs) pair.up = set_.add(pair.module, spec_.rank, pair.up.columns);
    linear.downs = linear.pairs.front().down;
    linear.downs.rows *= std::ssize(linear.pairs);
  }
}

void Adapter::initialize(Device& device, Random random) const {
  device.run(op::Zero{parameters()});
  for (const auto& [index, linear] : linears_) {
    for (const LoraPair& pair : linear.pairs) {
      const Random stream = random.fork(index).fork(pair.projection);
      const float bound = 1 / std::sqrt(static_cast<float>(pair.down.columns));
      std::vector<float> values(pair.down.size());
      for (size_t i = 0; i < values.size(); ++i) values[i] = (2 * stream.uniform(i) - 1) * bound;
      device.upload(values, pair.down);
    }
  }
}

}  // namespace burnish
