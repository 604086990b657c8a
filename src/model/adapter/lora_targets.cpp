#include "model/adapter/lora_targets.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "model/adapter/module_pattern.h"

namespace burnish {
namespace {

std::string_view last_name(std::string_view path) { return path.substr(path.rfind('.') + 1); }
std::string parent_of(std::string_view path) {
  return std::string(path.substr(0, path.size() - last_name(path).size()));
}

// The projection's module, if it had Llama's last name for each of its jobs.
std::vector<std::string> llamas_names(const Parameter& projection) {
  const std::string parent = parent_of(projection.module);
  std::vector<std::string> names;
  for (const Section& section : projection.sections) {
    if (!section.llama_name.empty()) names.push_back(parent + std::string(section.llama_name));
    if (!section.alternates_with.empty()) names.push_back(parent + "up_proj");
  }
  return names;
}

// What a stack is called by those who have a dense MLP in mind, or the experts as separate modules.
std::vector<std::string> names_as_mlp(const Parameter& stack) {
  const std::string experts = parent_of(stack.module);
  const std::string block = parent_of(experts.substr(0, experts.size() - 1));
  std::vector<std::string> last_names(stack.names_apart.begin(), stack.names_apart.end());
  for (const std::string& name : llamas_names(stack)) last_names.emplace_back(last_name(name));
  std::vector<std::string> names;
  for (const std::string& parent : {experts, block, fmt::format("layers.{}.mlp.", stack.layer)}) {
    for (const std::string& name : last_names) names.push_back(parent + name);
  }
  return names;
}

class Selection {
 public:
  Selection(const ModelSpec& model, TargetRules rules)
      : model_(model), rules_(rules), table_(list_parameters(model)) {
    std::erase_if(table_, [](const Parameter& parameter) { return !parameter.may_adapt; });
  }

  void add(const std::string& target) {
    target_ = target;
    const bool is_pattern = target.find_first_of("*+?|[(\\") != std::string::npos;
    pattern_ = is_pattern ? read_module_pattern(target) : std::nullopt;
    const bool is_named =
        take([&](const Parameter& projection) { return is_named_as_itself(projection); }) != nullptr;
    const bool is_whole_path = is_named && !pattern_ && target.starts_with("model.");
    const bool names_experts = !is_whole_path && add_experts();
    if (is_named || add_by_llamas_name()) return;
    if (!names_experts) refuse();
    if (!rules_.reach_experts) overruled_.push_back(target);
  }

  std::set<std::string> finish(const Log& log) && {
    if (!renamed_.empty()) {
      log.info("This model {}: {}",
               fuses_ ? "fuses its projections, and each fused matrix takes one adapter"
                      : "has other names for its projections",
               join(renamed_));
    }
    if (!overruled_.empty()) {
      log.info(
          "@model.lora_target_parameters alone chooses among the experts, so these targets add nothing: {}",
          excerpt(join(overruled_)));
    }
    tell_of_missed_mixers(log);
    return std::move(modules_);
  }

 private:
  bool names(const std::string& module) const {
    return std::ranges::any_of(std::array{model_.module_prefix + module, "model." + module},
                               [&](const std::string& path) {
                                 return pattern_ ? std::regex_match(path, *pattern_) : ends_in(path, target_);
                               });
  }
  bool names_any(const std::vector<std::string>& modules) const {
    return std::ranges::any_of(modules, [&](const std::string& module) { return names(module); });
  }

  bool is_named_as_itself(const Parameter& projection) const {
    const bool is_sweeping = target_ == "all-linear" || pattern_;
    if (projection.is_router && is_sweeping &&
        (!rules_.reach_routers || (projection.is_bare && !model_.peft_renames_targets)))
      return false;
    if (projection.is_stack() && !rules_.reach_experts) return false;
    return target_ == "all-linear" || names(projection.module) || names(peft_path(projection));
  }

  // Returns the last that it took.
  const Parameter* take(const std::function<bool(const Parameter&)>& is_wanted) {
    const Parameter* taken = nullptr;
    for (const Parameter& projection : table_) {
      if (!is_wanted(projection)) continue;
      modules_.insert(projection.module);
      taken = &projection;
    }
    return taken;
  }

  // Whether the target names any, even where the rules leave them to others.
  bool add_experts() {
    bool names_some = false;
    take([&](const Parameter& projection) {
      if (!projection.is_stack() || !(names(projection.module) || names_any(names_as_mlp(projection))))
        return false;
      names_some = true;
      return rules_.reach_experts;
    });
    return names_some;
  }

  bool add_by_llamas_name() {
    if (pattern_) return false;
    const Parameter* alike = take([&](const Parameter& projection) {
      return !projection.is_stack() && names_any(llamas_names(projection));
    });
    if (alike == nullptr) return false;
    renamed_.push_back(fmt::format("{} adapts {}{}", target_, parent_of(target_), last_name(alike->module)));
    fuses_ = fuses_ || alike->sections.size() > 1;
    return true;
  }

  [[noreturn]] void refuse() const {
    if (names_any(model_.idle_modules)) {
      throw InputError(
          "@model.lora_targets: '{}' is not used, since its layer borrows keys and values. Leave it out",
          excerpt(target_));
    }
    std::vector<std::string> choices;
    for (const Parameter& projection : table_) {
      const std::string_view name = last_name(projection.module);
      if (!projection.is_router && std::ranges::count(choices, name) == 0) choices.emplace_back(name);
    }
    throw InputError(
        "@model.lora_targets: '{}' is not a projection that can be adapted. Choose from {}, or all-linear",
        excerpt(target_), join(choices));
  }

  // Lists that were written for Llama leave out the mixers that it lacks, which may be most of a model's.
  void tell_of_missed_mixers(const Log& log) const {
    const auto block_of = [](const Parameter& projection) {
      return projection.local_name.substr(0, projection.local_name.find('.'));
    };
    std::set<std::string_view> unlike_llamas;
    std::set<std::string_view> adapted;
    for (const Parameter& projection : table_) {
      if (projection.is_router || block_of(projection) == projection.local_name) continue;
      if (projection.sections.front().llama_name.empty()) unlike_llamas.insert(block_of(projection));
      if (modules_.contains(projection.module)) adapted.insert(block_of(projection));
    }
    for (const std::string_view block : unlike_llamas) {
      if (!adapted.contains(block))
        log.info(
            "@model.lora_targets names nothing in this model's {} layers. By default, they are adapted too",
            block);
    }
  }

  const ModelSpec& model_;
  TargetRules rules_;
  ParameterTable table_;
  std::set<std::string> modules_;
  std::vector<std::string> renamed_;
  std::vector<std::string> overruled_;  // targets that name only experts, which the rules do not reach
  bool fuses_ = false;
  std::string target_;  // the one that is being added
  std::optional<std::regex> pattern_;
};

}  // namespace

std::string peft_path(const Parameter& projection) {
  return projection.is_bare && !projection.is_held_by_parent() ? projection.module + ".weight"
                                                               : projection.module;
}

std::string local_peft_path(const Parameter& projection) {
  return peft_path(projection).substr(projection.module.size() - projection.local_name.size());
}

std::set<std::string> modules_of_layers(const ModelSpec& model) {
  std::set<std::string> modules;
  for (const Parameter& parameter : list_parameters(model)) {
    if (parameter.may_adapt && parameter.layer >= 0 && !parameter.is_router) modules.insert(parameter.module);
  }
  return modules;
}

std::set<std::string> select_modules(const ModelSpec& model, const std::vector<std::string>& targets,
                                     const Log& log, TargetRules rules) {
  Selection selection(model, rules);
  for (const std::string& target : targets) selection.add(target);
  return std::move(selection).finish(log);
}

std::set<std::string> select_parameters(const ModelSpec& model, const std::vector<std::string>& targets) {
  ParameterTable table = list_parameters(model);
  std::erase_if(table, [](const Parameter& parameter) { return !parameter.may_adapt || !parameter.is_bare; });
  std::set<std::string> modules;
  for (const std::string& target : targets) {
    std::set<std::string> choices;
    bool is_known = false;
    for (const Parameter& parameter : table) {
      const std::string path = peft_path(parameter);
      choices.insert(local_peft_path(parameter));
      if (!ends_in(model.module_prefix + path, target) && !ends_in("model." + path, target)) continue;
      modules.insert(parameter.module);
      is_known = true;
    }
    if (is_known) continue;
    throw InputError("@model.lora_target_parameters: '{}' is not a stack of experts or a router. {}",
                     excerpt(target),
                     choices.empty() ? "This model has none, so leave it out"
                                     : "Choose from " + join(std::vector(choices.begin(), choices.end())));
  }
  return modules;
}

TargetNames target_names(const ModelSpec& model, const AdapterSpec& spec) {
  const ParameterTable table = list_parameters(model);
  // In a model with experts, the short names of a dense MLP's projections would select the experts as well.
  std::set<std::string> of_experts;
  for (const Parameter& parameter : table) {
    if (!parameter.is_stack()) continue;
    for (const std::string& name : names_as_mlp(parameter)) of_experts.emplace(last_name(name));
  }
  const auto names_among = [&](bool is_bare) {
    std::set<std::string> short_names;
    std::set<std::string> paths;
    std::set<std::string> left_out;
    for (const Parameter& parameter : table) {
      if (!parameter.may_adapt || parameter.is_bare != is_bare) continue;
      const std::string path = spec.module_prefix(model) + peft_path(parameter);
      std::string name(last_name(path));
      if (is_bare) name = local_peft_path(parameter);
      if (!is_bare && (parameter.is_router || of_experts.contains(name))) name = path;
      (spec.adapts(parameter) ? short_names : left_out).insert(name);
      if (spec.adapts(parameter)) paths.insert(path);
    }
    const bool selects_more =
        std::ranges::any_of(short_names, [&](const std::string& name) { return left_out.contains(name); });
    return !selects_more && (is_bare || spec.module_prefix(model) == "model.") ? short_names : paths;
  };
  return {names_among(false), names_among(true)};
}

}  // namespace burnish
