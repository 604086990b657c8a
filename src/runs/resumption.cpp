#include "runs/resumption.h"

#include "base/strings.h"
#include "data/option_keys.h"
#include "runs/saved_runs.h"

namespace burnish {
namespace {

struct Change {
  std::string key;
  std::string text;  // "seed was 1, and is 2"
};

void list_changes(const Json& then, const Json& now, const std::string& key, std::vector<Change>& changes) {
  if (then.is_object() && now.is_object()) {
    Json both = then;
    both.update(now);
    for (const auto& item : both.items())
      list_changes(then.value(item.key(), Json()), now.value(item.key(), Json()), join_key(key, item.key()),
                   changes);
  } else if (then != now) {
    changes.push_back({key, fmt::format("{} was {}, and is {}", spelled(key), excerpt(dump_json(then), 200),
                                        excerpt(dump_json(now), 200))});
  }
}

std::vector<std::string> changes_in(const Json& then, const Json& now,
                                    const std::function<bool(const std::string&)>& matters = {}) {
  std::vector<Change> changes;
  list_changes(then, now, "", changes);
  std::vector<std::string> texts;
  for (const Change& change : changes) {
    if (!matters || matters(change.key)) texts.push_back(change.text);
  }
  return texts;
}

// A key that is newer than a checkpoint has not changed since.
Json config_then(const Resumption& resumption, Json config) {
  if (!resumption.is_of_version_1()) return resumption.config;
  config.update(resumption.config, true);
  return config;
}

// Whether the tokens may differ only because rows are read better now than in version 1.
bool has_corrected_tokens(const Resumption& resumption, const Json& data, const Json& config) {
  const Json& then = resumption.state.at("identity").at("data");
  const std::set<std::string> keys = Keys().add(declare_data_keys).names(kShapesTokens);
  const auto shapes_tokens = [&](const std::string& key) { return keys.contains(key); };
  return resumption.is_of_version_1() && then != data && then.at("rows") == data["rows"] &&
         changes_in(config_then(resumption, config), config, shapes_tokens).empty();
}

// What has changed, and the keys that may explain it; or nothing.
std::vector<std::string> identity_changes(const Resumption& resumption, const Json& now, const Json& config) {
  const Json& then = resumption.state.at("identity");
  const auto with_keys = [&](const std::string& what, std::initializer_list<const char*> sections) {
    std::vector<std::string> texts =
        changes_in(config_then(resumption, config), config, [&](const std::string& key) {
          return std::ranges::any_of(sections, [&](const char* section) { return is_within(key, section); });
        });
    texts.insert(texts.begin(), what);
    return texts;
  };
  const std::vector<std::string> fields = changes_in(then.at("model").at("config"), now["model"]["config"]);
  if (!fields.empty() || then["model"].at("weights") != now["model"]["weights"])
    return with_keys(fields.empty() ? "the model has other weights"
                                    : "the model has changed: in its config.json, " + fields.front(),
                     {"model.name", "model.revision"});
  const auto was_recorded = [&](const std::string& key) { return then.at("settings").contains(key); };
  if (std::vector<std::string> keys = changes_in(then.at("settings"), now["settings"], was_recorded);
      !keys.empty())
    return keys;
  const auto is_the_share = [](const std::string& key) { return key == "data.eval_fraction"; };
  if (std::vector<std::string> keys = changes_in(config_then(resumption, config), config, is_the_share);
      !keys.empty())
    return keys;
  if (then.at("data") == now["data"] || has_corrected_tokens(resumption, now["data"], config)) return {};
  return with_keys(then["data"].at("rows") == now["data"]["rows"]
                       ? "the data has changed: its rows give other tokens, or have other images"
                       : fmt::format("the data has changed: it had {} rows, and has {}",
                                     dump_json(then["data"]["rows"]), dump_json(now["data"]["rows"])),
                   {"data", "system", "model.tokenizer", "model.chat_template",
                    "generation.max_prompt_length", "evaluation.num_samples"});
}

}  // namespace

std::optional<Resumption> find_resumption(const RunPlace& place, const Log& log) {
  if (!place.resume) return std::nullopt;
  const bool is_elsewhere = place.resume_from && !is_same_place(*place.resume_from, place.output_dir);
  const fs::path folder = is_elsewhere ? checkpoints_of_run(*place.resume_from) : place.checkpoints();
  const std::optional<SavedStep> saved = newest_whole_checkpoint(folder, log);
  if (!saved && place.resume_from) refuse_for_no_checkpoint("resume=" + place.resume_from->string(), folder);
  if (!saved) {
    log.info("There is no checkpoint in {}, so the run starts from the beginning", folder.string());
    return std::nullopt;
  }
  Resumption resumption{*saved, saved->read_state(), read_saved_config(saved->folder / kRunConfigFile),
                        place.resume_from.value_or(place.output_dir)};
  if (!fs::exists(resumption.history / kMetricsFile))
    resumption.history = resumption.config.value("output_dir", "");
  return resumption;
}

std::optional<int64_t> rows_per_earlier_step(const Resumption& resumption, int64_t per_rank) {
  const Json keys = resumption.config.value("training", Json());
  const double asked = number_in(keys, "micro_batch_size") * number_in(keys, "gradient_accumulation_steps");
  const double rows =
      number_in(resumption.state.value(Json::json_pointer("/identity/settings"), Json()), kRowsPerStep);
  return asked == per_rank && rows >= 1 && rows < 0x1p62 ? std::optional<int64_t>(rows) : std::nullopt;
}

void check_same_run(const Resumption& resumption, const Json& identity, const Json& config, const Log& log) {
  if (const std::vector<std::string> changes = identity_changes(resumption, identity, config);
      !changes.empty()) {
    throw InputError(
        "cannot resume from {0}: {1}. Put it back as it was, or start a new run with @adapter={0}",
        resumption.checkpoint.folder.string(), join(changes, "; "));
  }
  if (has_corrected_tokens(resumption, identity["data"], config)) {
    log.warn(
        "the checkpoint is of version 1, and its rows now give other tokens: Burnish has since corrected how "
        "it reads some rows (see CHANGELOG.md), or the data was edited. The run goes on with the corrected "
        "tokens, so its loss may jump and its length change. @data.truncation=keep_start cuts long text as "
        "before");
  }
  const std::vector<std::string> others = changes_in(
      config_then(resumption, config), config,
      [](const std::string& key) { return key != "output_dir" && !is_within(key, "distributed"); });
  if (!others.empty()) log.info("Changed since that checkpoint: {}", join(others, "; "));
}

void refuse_idle_changes(const Resumption& resumption, const Json& config, std::string_view objective,
                         std::string_view limit) {
  const std::vector<std::string> changes =
      changes_in(config_then(resumption, config), config, [&](const std::string& key) {
        return is_within(key, "optimizer") || is_within(key, "scheduler") || is_within(key, objective) ||
               key == "model.lora_dropout";
      });
  if (changes.empty()) return;
  throw InputError(
      "the run has ended after {}, so this would change nothing: {}. Raise {} to extend it, or choose "
      "another output_dir to start anew",
      counted(resumption.checkpoint.step, "step"), join(changes, "; "), limit);
}

}  // namespace burnish
