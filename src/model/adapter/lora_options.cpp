#include "model/adapter/lora_options.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "model/adapter/beyond_lora.h"
#include "model/adapter/size_patterns.h"
#include "model/vision/spec.h"

namespace burnish {
namespace {

std::set<std::string> modules_by_targets(const LoraOptions& options, const ModelSpec& model, const Log& log) {
  const TargetRules rules{.reach_experts = !options.parameters || model.peft_renames_targets,
                          .reach_routers = options.follows_peft()};
  if (options.targets) {
    std::vector<std::string> of_layers = *options.targets;
    std::erase_if(of_layers, [](const std::string& target) { return table_named(target).has_value(); });
    return select_modules(model, of_layers, log, rules);
  }
  std::set<std::string> modules = modules_of_layers(model);
  for (const Parameter& parameter : list_parameters(model)) {
    if (parameter.is_stack() && options.parameters) modules.erase(parameter.module);
  }
  return modules;
}

// Gemma 3's projector is a bare matrix, for which PEFT has neither dropout nor DoRA.
void add_tower(const LoraOptions& options, const ModelSpec& model, const Log& log, AdapterSpec& adapter) {
  if (!model.vision) throw InputError("@model.tune_vision: {}", model.why_blind);
  std::set<std::string> unmatched(options.vision_targets.begin(), options.vision_targets.end());
  for (const Parameter& parameter : list_tower_parameters(model)) {
    bool is_named = options.vision_targets.empty();
    for (const std::string& target : options.vision_targets) {
      if (!parameter.may_adapt || !lies_in(parameter.module, target)) continue;
      is_named = true;
      unmatched.erase(target);
    }
    if (!parameter.may_adapt || !is_named) continue;
    if (parameter.is_bare && (options.dropout > 0 || options.is_decomposed)) {
      log.info("PEFT has neither dropout nor DoRA for {}, so that stays frozen", parameter.module);
    } else {
      adapter.modules.insert(parameter.module);
    }
  }
  if (!unmatched.empty())
    throw InputError(
        "@model.lora_vision_targets: '{}' is no module of the tower with a projection in it. Choose one such "
        "as mlp",
        excerpt(*unmatched.begin()));
}

// The adapted projections, and then any table that has LoRA.
ParameterTable with_lora(const ModelSpec& model, const AdapterSpec& adapter) {
  ParameterTable all = adapted_parameters(model, adapter);
  for (const Parameter& table : list_tables(model)) {
    if (adapter.of_table(table).has_lora) all.push_back(table);
  }
  return all;
}

// As in PEFT, a module that is saved whole gets no LoRA.
void add_beyond_lora(const LoraOptions& options, const ModelSpec& model, AdapterSpec& adapter) {
  adapter.is_decomposed = options.is_decomposed;
  adapter.keeps_tie = options.keeps_tie;
  save_modules(model, options.saved_names, spelled("model.modules_to_save"), adapter);
  for (const std::string& module : adapter.whole) adapter.modules.erase(module);
  const auto rows =
      read_token_indices(options.token_indices, model.vocabulary, spelled("model.trainable_token_indices"));
  for (size_t i = 0; const Parameter& table : list_tables(model)) {
    TableSpec& own = adapter.tables[i];
    own.has_lora =
        !adapter.has_whole(table) &&
        std::ranges::count(options.targets.value_or(std::vector<std::string>()), i, table_named) > 0;
    own.rows = rows[i++];
    if (!own.rows.empty() && (own.has_lora || adapter.has_whole(table)))
      throw InputError(
          "@model.trainable_token_indices: {} is trained in another way already. Leave one of them out",
          table.module);
    if (own.has_lora && (options.is_decomposed || options.keeps_tie))
      throw InputError("{} does not go with LoRA on {}. Train that by @model.modules_to_save",
                       spelled(options.is_decomposed ? "model.use_dora" : "model.ensure_weight_tying"),
                       table.module);
  }
  if (options.is_decomposed && std::ranges::any_of(adapted_parameters(model, adapter), &Parameter::is_bare))
    throw InputError(
        "@model.use_dora: PEFT has no DoRA for experts or routers. Name only attention's projections in "
        "@model.lora_targets");
}

// A token then meets about as many of LoRA's parameters as in a dense model.
LoraSize share_of_one_expert(const AdapterSpec& spec, int64_t choices) {
  const int64_t rank = std::max<int64_t>(1, spec.rank / choices);
  const double share = static_cast<double>(rank) / static_cast<double>(spec.rank);
  return {rank, spec.alpha * (spec.rank_stabilized ? std::sqrt(share) : share)};
}

void tell_of_missed_experts(const ModelSpec& model, const ParameterTable& adapted, const Log& log) {
  const auto is_of_mlp = [](const Parameter& projection) {
    return std::ranges::count(std::array{"gate_proj", "up_proj", "down_proj"},
                              projection.sections.front().llama_name) > 0;
  };
  if (model.experts() != nullptr && std::ranges::any_of(adapted, is_of_mlp) &&
      std::ranges::none_of(adapted, &Parameter::is_stack))
    log.info(
        "The adapter's targets name this model's dense MLP alone, and not its experts. By default, they are "
        "adapted too");
}

// Whole numbers are written as PEFT writes them.
Json json_number(double value) {
  return value == std::floor(value) ? Json(std::llround(value)) : Json(value);
}

LoraOptions peft_options(const ModelSpec& model, const AdapterSpec& adapter) {
  const TargetNames names = target_names(model, adapter);
  LoraOptions options{adapter.rank, adapter.alpha, adapter.dropout, adapter.rank_stabilized};
  options.targets.emplace(names.modules.begin(), names.modules.end());
  if (!names.parameters.empty()) options.parameters.emplace(names.parameters.begin(), names.parameters.end());
  options.is_decomposed = adapter.is_decomposed;
  options.saved_names = adapter.saved_names;
  options.keeps_tie = adapter.keeps_tie;
  options.token_indices = token_indices_of(model, adapter);
  const ParameterTable adapted = with_lora(model, adapter);
  for (const Parameter& parameter : adapted) {
    options.tunes_vision = options.tunes_vision || parameter.is_of_tower;
    if (parameter.is_table()) options.targets->push_back(parameter.module);
    if (!adapter.own_sizes.contains(parameter.module)) continue;
    const LoraSize size = adapter.size_of(parameter.module);
    const bool is_same_in_all_layers = std::ranges::all_of(adapted, [&](const Parameter& other) {
      return other.local_name != parameter.local_name || adapter.size_of(other.module) == size;
    });
    const std::string key = is_same_in_all_layers ? local_peft_path(parameter) : peft_path(parameter);
    options.rank_pattern[key] = size.rank;
    options.alpha_pattern[key] = json_number(size.alpha);
  }
  return options;
}

}  // namespace

AdapterSpec LoraOptions::spec(const ModelSpec& model, const Log& log) const {
  if (is_full && tunes_vision)
    throw InputError(
        "@model.tune_vision puts LoRA on the tower, and does not go with @model.tuning=full. Leave one out");
  if (!tunes_vision && !vision_targets.empty())
    throw InputError(
        "@model.lora_vision_targets needs @model.tune_vision=true. Set that, or leave the targets out");
  if (is_full) return {.is_full = true};
  AdapterSpec adapter{rank, alpha, dropout, rank_stabilized};
  const std::set<std::string> by_targets = modules_by_targets(*this, model, log);
  adapter.modules = select_parameters(model, parameters.value_or(std::vector<std::string>()));
  adapter.modules.insert(by_targets.begin(), by_targets.end());
  add_beyond_lora(*this, model, adapter);
  if (tunes_vision) add_tower(*this, model, log, adapter);
  const ParameterTable adapted = with_lora(model, adapter);
  if (adapted.empty())
    throw InputError("@model.lora_targets is empty. Name a projection, such as [q_proj,v_proj]");

  const SizePatterns patterns(rank_pattern, alpha_pattern);
  std::vector<std::string> paths;
  for (const Parameter& parameter : adapted) {
    LoraSize usual{rank, alpha};
    if (parameter.is_stack() && !follows_peft()) {
      usual = share_of_one_expert(adapter, model.experts()->router.choices);
    } else if (parameter.is_stack() && model.peft_renames_targets && by_targets.contains(parameter.module)) {
      // PEFT gives the gate and the up that it has fused a rank each.
      usual = {rank * std::ssize(parameter.sections), alpha * static_cast<double>(parameter.sections.size())};
    }
    paths.push_back((parameter.role == Parameter::Role::kHead ? ""
                     : parameter.is_of_tower                  ? "model."
                                                              : model.module_prefix) +
                    peft_path(parameter));
    adapter.set_size(parameter.module, patterns.size_of(paths.back(), usual));
  }
  if (const std::vector<std::string> idle = patterns.keys_that_match_none(paths); !idle.empty()) {
    log.warn(
        "@model.lora_rank_pattern and @model.lora_alpha_pattern: no adapted path, such as {}, ends in {}",
        paths.front(), excerpt(join(idle)));
  }
  if (const auto stack = std::ranges::find_if(adapted, &Parameter::is_stack);
      follows_peft() && stack != adapted.end())
    log.info("By PEFT's rules, each expert's {} has rank {}", stack->local_name,
             adapter.size_of(stack->module).rank);
  tell_of_missed_experts(model, adapted, log);
  return adapter;
}

bool LoraOptions::gives(const ModelSpec& model, const AdapterSpec& adapter) const {
  const AdapterSpec given = spec(model, {});
  return given.modules == adapter.modules && given.own_sizes == adapter.own_sizes;
}

LoraOptions simplest_options(const ModelSpec& model, const AdapterSpec& adapter) {
  if (adapter.is_full) return {.is_full = true};
  LoraOptions full = peft_options(model, adapter);
  LoraOptions plain = full;
  plain.parameters.reset();
  plain.rank_pattern = plain.alpha_pattern = nullptr;
  if (full.parameters)
    plain.targets->insert(plain.targets->end(), full.parameters->begin(), full.parameters->end());
  return plain.gives(model, adapter) ? plain : full;
}

Json lora_config(const ModelSpec& model, const AdapterSpec& adapter) {
  const LoraOptions options = peft_options(model, adapter);
  Json config = {{"r", options.rank},
                 {"lora_alpha", json_number(options.alpha)},
                 {"lora_dropout", options.dropout},
                 {"use_rslora", options.rank_stabilized},
                 {"target_modules", *options.targets}};
  if (options.parameters) config["target_parameters"] = *options.parameters;
  for (const Parameter& parameter : adapted_parameters(model, adapter)) {
    if (parameter.is_of_tower)
      config[parameter.is_bare ? "target_parameters" : "target_modules"].push_back("model." +
                                                                                   parameter.module);
  }
  if (!options.rank_pattern.is_null())
    config.update({{"rank_pattern", options.rank_pattern}, {"alpha_pattern", options.alpha_pattern}});
  if (options.is_decomposed) config["use_dora"] = true;
  if (!options.saved_names.empty()) config["modules_to_save"] = options.saved_names;
  if (options.keeps_tie) config["ensure_weight_tying"] = true;
  if (!options.token_indices.is_null()) config["trainable_token_indices"] = options.token_indices;
  return config;
}

}  // namespace burnish
