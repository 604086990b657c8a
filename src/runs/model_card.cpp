#include "runs/model_card.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "hub/digest.h"
#include "hub/names.h"
#include "runs/prompting.h"

namespace burnish {
namespace {

using CardForm = CardSubject::Form;

constexpr std::string_view kCardSignature =
    "<!-- Written by Burnish, which replaces it unless it is edited: ";
constexpr size_t kLongestCardText = 400;

std::string signed_card(std::string_view body) {
  return fmt::format("{}{}{} -->\n", body, kCardSignature, sha256_hex(body).substr(0, 16));
}

// Records may come with a downloaded adapter, so a field may be missing, or of any type.
Json part_of(const Json& record, const std::string& key) {
  return record.contains(key) ? record[key] : Json();
}

// Markdown shows a code span as it is. Its fence must be longer than any run of backticks within.
std::string code_span(const Json& value) {
  const std::string text = excerpt(as_text(value), kLongestCardText);
  std::string fence = "`";
  while (text.find(fence) != std::string::npos) fence += '`';
  return fmt::format("{0}{1}{2}{1}{0}", fence, fence.size() > 1 ? " " : "", text);
}

std::string escaped_prose(const Json& value) {
  std::string text;
  for (const char c : excerpt(as_text(value), kLongestCardText)) {
    if (std::string_view("\\`*_[]<>&~$:@").find(c) != std::string_view::npos) text += '\\';
    text += c;
  }
  return text;
}

std::optional<std::string> name_on_hub(const Json& named) {
  const std::string name = as_text(part_of(named, "name"));
  return part_of(named, "on_hub") == true && is_repository_name(name) ? std::optional(name) : std::nullopt;
}

std::string linked_name(const Json& named, std::string_view kind = "") {
  const std::optional<std::string> name = name_on_hub(named);
  return name ? fmt::format("[`{0}`](https://huggingface.co/{1}{0})", *name, kind)
              : code_span(part_of(named, "name"));
}

// The hub takes only its own names here.
std::string front_matter(const CardSubject& subject) {
  const bool is_adapter = subject.form == CardForm::kAdapter || subject.form == CardForm::kGgufAdapter;
  const bool is_gguf = subject.form == CardForm::kGguf || subject.form == CardForm::kGgufAdapter;
  std::string text = "---\n";
  const auto add = [&](const char* key, const Json& value) {
    if (!value.empty()) text += fmt::format("{}: {}\n", key, dump_json(value));
  };
  if (const std::optional<std::string> base = name_on_hub(subject.base)) {
    add("base_model", *base);
    if (subject.is_tuned) add("base_model_relation", is_adapter ? "adapter" : "finetune");
  } else if (!is_adapter && !subject.training.empty()) {
    add("base_model", value_or_null(name_on_hub(part_of(subject.training.front(), "base"))));
  }
  Json datasets = Json::array();
  for (const Json& record : subject.training) {
    for (const Json& source : part_of(record, "data")) {
      const std::optional<std::string> name = name_on_hub(source);
      if (name && std::ranges::count(datasets, Json(*name)) == 0) datasets.push_back(*name);
    }
  }
  add("datasets", datasets);
  if (!is_gguf) add("library_name", is_adapter ? "peft" : "transformers");
  const auto has_images = [](const Json& record) { return part_of(record, "has_images") == true; };
  add("pipeline_tag", std::any_of(subject.training.begin(), subject.training.end(), has_images)
                          ? "image-text-to-text"
                          : "text-generation");
  Json tags = Json::array({"burnish"});
  if (is_adapter) tags.push_back("lora");
  if (is_gguf) tags.push_back("gguf");
  add("tags", tags);
  return text + "---\n";
}

std::string card_introduction(const CardSubject& subject) {
  const std::string base = code_span(part_of(subject.base, "name"));
  const std::string model =
      subject.is_tuned ? fmt::format("{}, fine-tuned", base) : fmt::format("{}, converted", base);
  const auto section = [](const std::string& title, std::string_view use) {
    return fmt::format("\n# {}\n\nMade with Burnish. The licence of the base model applies. {}\n", title,
                       use);
  };
  switch (subject.form) {
    case CardForm::kAdapter:
      return section("An adapter for " + base, "It loads in PEFT, or with `burnish chat adapter=FOLDER`.");
    case CardForm::kModel:
      return section(model, "It loads in Transformers, or with `burnish chat model=FOLDER`.");
    case CardForm::kGguf:
      return section(model + ", as GGUF", "It runs in llama.cpp, and in Ollama with its Modelfile.");
    case CardForm::kGgufAdapter: break;
  }
  return section("An adapter for " + base + ", as GGUF", "llama.cpp takes it as `--lora`, beside the base.");
}

std::string data_lines(const Json& record) {
  std::string text;
  for (const Json& source : part_of(record, "data")) {
    text += "- Data: " + linked_name(source, "datasets/");
    for (const char* key : {"subset", "split", "revision"}) {
      if (source.contains(key)) text += fmt::format(", {} {}", key, code_span(source[key]));
    }
    text += '\n';
  }
  if (text.empty()) text = "- Data: rows from a Python script\n";
  const Json rows = part_of(record, "rows");
  return text + fmt::format("- Rows: {:.0f} to train on, and {:.0f} held out\n", number_in(rows, "trained"),
                            number_in(rows, "held_out"));
}

std::string score_lines(const Json& measure, const Json& before, const Json& after, const std::string& set) {
  const Json& known = after.is_null() ? before : after;
  std::string text;
  for (const auto& [kind, unit] : {std::pair{"name", ""}, {"share", "%"}}) {
    const std::string name = as_text(part_of(measure, kind));
    if (std::isnan(number_in(known, name))) continue;
    const auto figure = [&, unit = unit](const Json& score) {
      const double value = number_in(score, name);
      return std::isnan(value) ? "not measured" : fmt::format("{:.4g}{}", value, unit);
    };
    text += fmt::format("- {}{}: {} before training, and {} after\n", escaped_prose(as_title(name)), set,
                        figure(before), figure(after));
  }
  return text;
}

std::string card_scores(const Json& record) {
  const Json measure = part_of(record, "measure");
  const Json before = part_of(record, "before");
  const Json after = part_of(record, "after");
  std::string text = score_lines(measure, before, after, "");
  const Json sets = part_of(after, "sets");
  for (const auto& [name, own] : sets.items())
    text += score_lines(measure, part_of(part_of(before, "sets"), name), own, " on " + code_span(name));
  return fmt::format("{}- Verdict: {}. {}\n", text, escaped_prose(part_of(record, "verdict")),
                     escaped_prose(part_of(record, "verdict_reason")));
}

// Indented, they are code whatever they hold.
std::string settings_lines(const Json& settings) {
  std::string text;
  for (const auto& [key, value] : settings.items())
    text += fmt::format("    {}: {}\n", excerpt(key), excerpt(dump_json_line(value), kLongestCardText));
  return text;
}

std::string training_section(const Json& record, const std::string& title) {
  std::string text = fmt::format(
      "\n## {}\n\n- Method: {}, for {:.0f} of {:.0f} steps, in Burnish {}\n- Base: {}\n", title,
      code_span(part_of(record, "command")), number_in(record, "steps"), number_in(record, "planned_steps"),
      escaped_prose(part_of(record, "version")), linked_name(part_of(record, "base")));
  if (record.contains("teacher")) text += fmt::format("- Teacher: {}\n", linked_name(record["teacher"]));
  return fmt::format("{}{}\n### Scores on held-out rows\n\n{}\n### Settings\n\n{}", text, data_lines(record),
                     card_scores(record), settings_lines(part_of(record, "settings")));
}

}  // namespace

Json public_name(const std::string& source, bool is_local) {
  if (!is_local) return {{"name", source}, {"on_hub", true}};
  const fs::path path = (fs::absolute(source) / "").lexically_normal().parent_path();
  // The hub's cache has a model in models--OWNER--NAME/snapshots/COMMIT.
  constexpr std::string_view kCached = "models--";
  const std::string above = path.parent_path().parent_path().filename();
  if (above.starts_with(kCached) && path.parent_path().filename() == "snapshots")
    return public_name(replace_all(above.substr(kCached.size()), "--", "/"), false);
  return {{"name", path.filename().string()}, {"on_hub", false}};
}

Json read_training_records(const fs::path& folder) {
  const Json records = read_notes(folder).raw("training");
  return records.is_array() ? records : Json::array();
}

std::string model_card(const CardSubject& subject) {
  std::string text = front_matter(subject) + card_introduction(subject);
  const size_t count = subject.training.size();
  if (count == 0 && subject.is_tuned) text += "\nThere is no record of its training.\n";
  for (size_t i = 0; i < count; ++i)
    text += training_section(subject.training[i],
                             count == 1 ? "Training" : fmt::format("Training, stage {} of {}", i + 1, count));
  return signed_card(text + "\n");
}

bool is_unedited_card(std::string_view text) {
  return text == signed_card(text.substr(0, text.rfind(kCardSignature)));
}

}  // namespace burnish
