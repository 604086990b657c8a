#include "model/adapter.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "model/module_pattern.h"

namespace burnish {
namespace {

std::string_view last_name(std::string_view path) { return path.substr(path.rfind('.') + 1); }

// As PEFT matches a name.
bool ends_in(const std::string& path, const std::string& target) {
  return ("." + path).ends_with("." + target);
}

// Whether `target` would name the projection, if that had Llama's last name for the same job.
bool ends_in_llamas_name(const std::string& path, const Parameter& projection, const std::string& target) {
  const std::string parent = path.substr(0, path.size() - last_name(path).size());
  return std::ranges::any_of(projection.sections, [&](const Section& section) {
    return !section.llama_name.empty() && ends_in(parent + std::string(section.llama_name), target);
  });
}

// Lists that were written for Llama leave out the mixers that it lacks, which may be most of a model's.
void tell_of_missed_mixers(const ParameterTable& table, const std::set<std::string>& modules,
                           const Log& log) {
  const auto block_of = [](const Parameter& projection) {
    return projection.local_name.substr(0, projection.local_name.find('.'));
  };
  std::set<std::string_view> unlike_llamas;
  std::set<std::string_view> adapted;
  for (const Parameter& parameter : table) {
    if (!parameter.may_adapt || block_of(parameter) == parameter.local_name) continue;
    if (parameter.sections.front().llama_name.empty()) unlike_llamas.insert(block_of(parameter));
    if (modules.contains(parameter.module)) adapted.insert(block_of(parameter));
  }
  for (const std::string_view block : unlike_llamas) {
    if (!adapted.contains(block))
      log.info(
          "@model.lora_targets names nothing in this model's {} layers. By default, they are adapted too",
          block);
  }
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

std::set<std::string> modules_of_layers(const ModelSpec& model) {
  std::set<std::string> modules;
  for (const Parameter& parameter : list_parameters(model)) {
    if (parameter.may_adapt && parameter.layer >= 0) modules.insert(parameter.module);
  }
  return modules;
}

std::set<std::string> select_modules(const ModelSpec& model, const std::vector<std::string>& targets,
                                     const Log& log) {
  if (targets.empty())
    throw InputError("@model.lora_targets is empty. Name a projection, such as [q_proj,v_proj]");
  ParameterTable table = list_parameters(model);
  std::erase_if(table, [](const Parameter& parameter) { return !parameter.may_adapt; });
  std::set<std::string> modules;
  // Returns the last that it chose.
  const auto choose = [&](const auto& is_wanted) {
    const Parameter* chosen = nullptr;
    for (const Parameter& projection : table) {
      if (!is_wanted(model.module_prefix + projection.module, projection)) continue;
      modules.insert(projection.module);
      chosen = &projection;
    }
    return chosen;
  };
  std::vector<std::string> renamed;
  bool fuses = false;
  for (const std::string& target : targets) {
    const bool is_pattern = target.find_first_of("*+?|[(\\") != std::string::npos;
    const std::optional<std::regex> pattern = is_pattern ? read_module_pattern(target) : std::nullopt;
    const auto names = [&](const std::string& path) {
      return pattern ? std::regex_match(path, *pattern) : ends_in(path, target);
    };
    const auto is_named = [&](const std::string& path, const Parameter& projection) {
      return target == "all-linear" || names(path) || names("model." + projection.module);
    };
    if (choose(is_named) != nullptr) continue;
    const Parameter* alike = choose([&](const std::string& path, const Parameter& projection) {
      return ends_in_llamas_name(path, projection, target);
    });
    if (alike == nullptr && std::ranges::any_of(model.idle_modules, [&](const std::string& idle) {
          return names(model.module_prefix + idle);
        }))
      throw InputError(
          "@model.lora_targets: '{}' is not used, since its layer borrows keys and values. Leave it out",
          excerpt(target));
    if (alike == nullptr) refuse_target(table, target);
    renamed.push_back(fmt::format("{} adapts {}{}", target,
                                  target.substr(0, target.size() - last_name(target).size()),
                                  last_name(alike->module)));
    fuses = fuses || alike->sections.size() > 1;
  }
  if (!renamed.empty()) {
    log.info("This model {}: {}",
             fuses ? "fuses its projections, and each fused matrix takes one adapter"
                   : "has other names for its projections",
             join(renamed));
  }
  tell_of_missed_mixers(table, modules, log);
  return modules;
}

std::set<std::string> target_names(const ModelSpec& model, const AdapterSpec& spec) {
  std::set<std::string> short_names;
  std::set<std::string> paths;
  for (const std::string& module : spec.modules) {
    short_names.emplace(last_name(module));
    paths.insert(spec.module_prefix(model) + module);
  }
  const bool selects_more = std::ranges::any_of(list_parameters(model), [&](const Parameter& parameter) {
    return parameter.may_adapt && !spec.adapts(parameter) &&
           short_names.contains(std::string(last_name(parameter.module)));
  });
  return !selects_more && spec.module_prefix(model) == "model." ? short_names : paths;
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
