#include "jobs/data_options.h"

#include <algorithm>

#include "base/machine.h"
#include "data/rows/chat_rows.h"
#include "data/rows/row_templates.h"
#include "data/split_choice.h"
#include "jobs/option_readers.h"
#include "jobs/prompting.h"
#include "jobs/run_folder.h"

namespace burnish {
namespace {

std::optional<bool> boolean_unless_auto(const Settings& settings, std::string_view key) {
  const std::string word = settings.choice(key, {"auto", "true", "false"});
  return word == "auto" ? std::nullopt : std::optional(word == "true");
}

bool is_recorded(const Settings& settings, std::initializer_list<const char*> keys) {
  return std::ranges::any_of(keys, [&](const char* key) {
    return settings.has(key) && settings.where(key) == kFromPromptingRecord;
  });
}

// `names` are in the order of the enum.
template <typename Enum>
Enum read_enum(const Settings& settings, std::string_view key, const std::vector<std::string>& names) {
  return static_cast<Enum>(std::ranges::find(names, settings.choice(key, names)) - names.begin());
}

RowFormat read_row_format(const Settings& settings) {
  constexpr std::array<std::pair<const char*, RowFormat>, 8> kFormats = {{
      {"json", RowFormat::kJson},
      {"jsonl", RowFormat::kJson},
      {"csv", RowFormat::kCsv},
      {"tsv", RowFormat::kCsv},
      {"parquet", RowFormat::kParquet},
      {"text", RowFormat::kLines},
      {"paragraphs", RowFormat::kParagraphs},
      {"documents", RowFormat::kDocument},
  }};
  if (!text_unless_auto(settings, "data.format")) return RowFormat::kAuto;
  std::vector<std::string> names = {"auto"};
  for (const auto& format : kFormats) names.emplace_back(format.first);
  const std::string name = settings.choice("data.format", names);
  return std::ranges::find_if(kFormats, [&](const auto& format) { return name == format.first; })->second;
}

std::optional<char> read_separator(const Settings& settings) {
  const std::optional<std::string> text = text_unless_auto(settings, "data.separator");
  if (!text) return std::nullopt;
  if (text == "tab" || text == "\\t") return '\t';
  if (text->size() != 1 || text->find_first_of("\"\r\n") == 0)
    settings.refuse("data.separator", "one character, tab or auto");
  return text->front();
}

std::optional<std::string> read_template(const Settings& settings, std::string_view key, const Log& log) {
  std::optional<std::string> source = optional_text(settings, key);
  if (source == "null") return std::nullopt;  // the command line gives these keys only text
  if (source && has_spelled_line_break(*source))
    log.warn(R"({} has \n outside braces, where it stays two characters. {{{{ "\n" }}}} is a line break)",
             key);
  return source;
}

// One thread reads the files, and cannot feed more workers than this.
int read_workers(const Settings& settings) {
  constexpr int kMostUseful = 16;
  const auto count_in = [&](std::string_view key) {
    return settings.has(key) ? optional_integer(settings, key, 0, 1024) : std::nullopt;
  };
  const int64_t usual = std::min<int64_t>(count_in("threads").value_or(usable_cores()), kMostUseful);
  return static_cast<int>(std::max<int64_t>(1, count_in("training.num_workers").value_or(usual)));
}

std::optional<fs::path> read_cache_folder(const Settings& settings) {
  const std::optional<std::string> folder = optional_path(settings, "data.cache_dir");
  return folder == "auto" ? user_cache_folder() / "tokens" : std::optional<fs::path>(folder);
}

Json read_template_variables(const Settings& settings) {
  return checked_template_variables(settings.json("data.template_variables"), "data.template_variables");
}

}  // namespace

std::optional<std::string> read_split(const Settings& settings, std::string_view key) {
  std::optional<std::string> split = text_unless_auto(settings, key);
  if (split) parse_split_choices(*split, key);
  return split;
}

DataOptions read_prompt_options(const Settings& settings) {
  return {.wraps_prompts = boolean_unless_auto(settings, "data.wrap_prompts"),
          .adds_special_tokens = settings.boolean("data.add_special_tokens"),
          .prompt_template = read_template(settings, "data.prompt_template", {}),
          .template_variables = read_template_variables(settings)};
}

DataOptions read_row_options(const Settings& settings, const Log& log) {
  return {
      .limit = optional_integer(settings, "data.limit", 1),
      .text_column = optional_text(settings, "data.text_column"),
      .prompt_column = optional_text(settings, "data.prompt_column"),
      .ignored_columns = settings.is_null("data.ignore_columns") ? std::vector<std::string>()
                                                                 : settings.text_list("data.ignore_columns"),
      .rules = read_enum<RowRules>(settings, "data.rules", {"burnish", "trl"}),
      .wraps_prompts = boolean_unless_auto(settings, "data.wrap_prompts"),
      .adds_special_tokens = settings.boolean("data.add_special_tokens"),
      .revision = optional_text(settings, "data.revision"),
      .subset = optional_text(settings, "data.subset"),
      .split = read_split(settings, "data.split"),
      .files = {read_row_format(settings), text_unless_auto(settings, "data.encoding"),
                read_separator(settings), boolean_unless_auto(settings, "data.quoting")},
      .text_template = read_template(settings, "data.text_template", log),
      .prompt_template = read_template(settings, "data.prompt_template", log),
      .prompt_is_recorded = is_recorded(
          settings, {"data.text_column", "data.text_template", "data.prompt_column", "data.prompt_template"}),
      .completion_is_recorded = is_recorded(settings, {"data.completion_column", "data.completion_template"}),
      .is_of_a_stored_run = settings.has("data.dataset") &&
                            fs::path(settings.where("data.dataset")).filename() == kRunConfigFile,
      .skips_bad_rows = settings.boolean("data.skip_bad_rows"),
      .template_variables = read_template_variables(settings),
      .workers = read_workers(settings),
      .memory_limit =
          settings.is_null("memory_limit") ? std::nullopt : std::optional(settings.bytes("memory_limit"))};
}

DataOptions read_data_options(const Settings& settings, const Log& log) {
  DataOptions options = read_row_options(settings, log);
  options.completion_column = optional_text(settings, "data.completion_column");
  options.completion_template = read_template(settings, "data.completion_template", log);
  options.max_length = settings.integer("data.max_length", 2, 1 << 20);
  options.truncation =
      read_enum<Truncation>(settings, "data.truncation", {"auto", "keep_start", "keep_end", "split"});
  options.train_on = read_enum<TrainOn>(settings, "data.train_on", {"auto", "all", "responses"});
  options.undesirable = read_enum<Undesirable>(settings, "data.undesirable", {"stop", "skip", "train"});
  options.cache_folder = read_cache_folder(settings);
  return options;
}

}  // namespace burnish
