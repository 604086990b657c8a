#include "report/run_json.h"

#include <cmath>
#include <functional>

#include "base/strings.h"

namespace burnish {
namespace {

class LenientFields {
 public:
  // A null `object` has no fields.
  LenientFields(const Json* object, std::set<std::string>& mistyped) : object_(object), mistyped_(mistyped) {}

  std::optional<std::string> text(const std::string& key) const {
    return get<std::string>(key, &Json::is_string);
  }
  std::optional<double> number(const std::string& key) const { return get<double>(key, is_measurement); }
  std::optional<int64_t> count(const std::string& key) const { return get<int64_t>(key, is_tally); }
  std::optional<bool> flag(const std::string& key) const { return get<bool>(key, &Json::is_boolean); }
  LenientFields section(const std::string& key) const { return {find(key, &Json::is_object), mistyped_}; }

  std::vector<LenientFields> sections(const std::string& key) const {
    std::vector<LenientFields> found;
    for (const Json* item : items(key, &Json::is_object)) found.emplace_back(item, mistyped_);
    return found;
  }

  std::vector<std::string> texts(const std::string& key) const {
    std::vector<std::string> found;
    for (const Json* item : items(key, &Json::is_string)) found.push_back(item->get<std::string>());
    return found;
  }

  std::string as_json() const { return object_ == nullptr ? "" : dump_json(*object_); }

  std::vector<std::string> keys() const {
    return object_ == nullptr ? std::vector<std::string>() : keys_of(*object_);
  }

 private:
  using Check = std::function<bool(const Json&)>;

  bool accepts(const std::string& key, const Json& value, const Check& check) const {
    if (!check(value) && !value.is_null()) mistyped_.insert(excerpt(key));
    return check(value);
  }

  const Json* find(const std::string& key, const Check& check) const {
    if (object_ == nullptr || !object_->contains(key)) return nullptr;
    return accepts(key, object_->at(key), check) ? &object_->at(key) : nullptr;
  }

  template <typename Value>
  std::optional<Value> get(const std::string& key, const Check& check) const {
    const Json* value = find(key, check);
    return value == nullptr ? std::nullopt : std::optional(value->get<Value>());
  }

  std::vector<const Json*> items(const std::string& key, const Check& check) const {
    std::vector<const Json*> found;
    const Json* list = find(key, &Json::is_array);
    if (list == nullptr) return found;
    for (const Json& item : *list) {
      if (accepts(key, item, check)) found.push_back(&item);
    }
    return found;
  }

  const Json* object_;
  std::set<std::string>& mistyped_;
};

std::string prefix_of(const LenientFields& score) {
  return score.flag("trained_on") == true ? "trained_on_" : "eval_";
}

Named<double> held_out_scores(const LenientFields& fields) {
  Named<double> scores;
  const LenientFields sets = fields.section("sets");
  for (const std::string& key : fields.keys()) {
    if (key == "rows" || key == "sets" || key == "trained_on") continue;
    if (const auto score = fields.number(key)) scores.emplace_back(prefix_of(fields) + key, *score);
    for (const std::string& name : sets.keys()) {
      if (const auto score = sets.section(name).number(key))
        scores.emplace_back(fmt::format("{}{}_{}", prefix_of(sets.section(name)), name, key), *score);
    }
  }
  return scores;
}

RecordedPlan recorded_plan(const LenientFields& fields) {
  constexpr std::string_view kSuffix = "_bytes";
  const LenientFields memory = fields.section("memory");
  RecordedPlan plan{.total_bytes = memory.count("total_bytes"),
                    .budget_bytes = fields.count("budget_bytes"),
                    .tokens_per_pass = fields.count("tokens_per_pass"),
                    .parameters = fields.count("parameters"),
                    .trainable_parameters = fields.count("trainable_parameters"),
                    .recompute = fields.flag("recompute")};
  for (const std::string& key : memory.keys()) {
    if (key == "total_bytes" || !key.ends_with(kSuffix)) continue;
    if (const int64_t bytes = memory.count(key).value_or(0); bytes > 0)
      plan.categories.emplace_back(key.substr(0, key.size() - kSuffix.size()), bytes);
  }
  return plan;
}

}  // namespace

bool is_measurement(const Json& value) { return value.is_number() && std::abs(value.get<double>()) < 1e100; }

bool is_tally(const Json& value) {
  return value.is_number() && value.get<double>() >= 0 && value.get<double>() < 0x1p53;
}

RunSummary summary_from_json(const Json& object, std::set<std::string>& mistyped) {
  const LenientFields fields(&object, mistyped);
  const LenientFields measure = fields.section("measure");
  RunSummary summary{.command = fields.text("command").value_or(""),
                     .status = fields.text("status").value_or(""),
                     .error = fields.text("error").value_or(""),
                     .model = fields.text("model").value_or(""),
                     .data = fields.text("data").value_or(""),
                     .device = fields.text("device").value_or(""),
                     .verdict = fields.text("verdict").value_or(""),
                     .verdict_reason = fields.text("verdict_reason").value_or(""),
                     .steps = fields.count("steps"),
                     .planned_steps = fields.count("planned_steps"),
                     .best_step = fields.count("best_step"),
                     .held_out_rows = fields.section("before").count("rows"),
                     .peak_memory_bytes = fields.count("peak_memory_bytes"),
                     .seconds = fields.number("seconds"),
                     .tokens_per_second = fields.number("tokens_per_second"),
                     .adapter_distance = fields.number("adapter_distance"),
                     .adapter_relative_distance = fields.number("adapter_relative_distance"),
                     .before = held_out_scores(fields.section("before")),
                     .after = held_out_scores(fields.section("after")),
                     .warnings = fields.texts("warnings"),
                     .plan = recorded_plan(fields.section("plan")),
                     .ends_at_best = fields.count("saved_step").has_value() &&
                                     fields.count("saved_step") == fields.count("best_step"),
                     .measure = {measure.text("name").value_or(""), measure.text("share").value_or(""),
                                 measure.flag("higher_is_better") == true ? 1 : -1}};
  for (const char* kind : {"read", "trained", "held_out", "left_out", "cut", "overlapping"}) {
    if (const auto count = fields.section("row_counts").count(kind))
      summary.row_counts.emplace_back(kind, *count);
  }
  for (const LenientFields& sample : fields.sections("samples")) {
    summary.samples.push_back({sample.text("prompt"), sample.text("expected"), sample.text("before"),
                               sample.text("after"), sample.texts("images")});
  }
  return summary;
}

RecordedGroup group_from_json(const Json& object, std::set<std::string>& mistyped) {
  const LenientFields fields(&object, mistyped);
  RecordedGroup group{fields.count("step"), fields.count("row"), fields.text("prompt"),
                      fields.text("expected")};
  for (const LenientFields& item : fields.sections("completions")) {
    RecordedCompletion completion{
        .text = item.text("text"), .reward = item.number("reward"), .cut = item.flag("cut").value_or(false)};
    const LenientFields rewards = item.section("rewards");
    for (const std::string& name : rewards.keys()) {
      if (const auto score = rewards.number(name)) completion.rewards.emplace_back(name, *score);
    }
    for (const LenientFields& message : item.sections("messages")) {
      for (const LenientFields& call : message.sections("tool_calls"))
        completion.tool_use.emplace_back("Call", call.section("function").as_json());
      if (message.text("role") == "tool")
        completion.tool_use.emplace_back("Result", message.text("content").value_or(""));
    }
    group.completions.push_back(std::move(completion));
  }
  return group;
}

}  // namespace burnish
