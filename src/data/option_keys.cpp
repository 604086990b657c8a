#include "data/option_keys.h"

#include <algorithm>

#include "base/machine.h"
#include "data/rows/chat_rows.h"
#include "data/rows/row_templates.h"
#include "data/rows/tool_rows.h"
#include "data/sources/split_choice.h"

namespace burnish {
namespace {

constexpr unsigned kShapesPrompts = kShapesTokens | kInPromptRecord;
constexpr unsigned kReadsFiles = kShapesTokens | kChoosesRows;

// The command line gives a template's key only text, so there "null" is a word.
Field row_template(std::optional<std::string>& field) {
  return parsed(field, value_or_null(field), [](const Settings& settings, std::string_view key) {
    const std::optional<std::string> source = optional_text(settings, key);
    return source == "null" ? std::nullopt : source;
  });
}

std::optional<std::string> parse_system_message(const Settings& settings, std::string_view key) {
  return settings.text(key).empty() ? std::nullopt : std::optional(settings.text(key));
}

Json parse_template_variables(const Settings& settings, std::string_view key) {
  return checked_template_variables(settings.json(key), std::string(key));
}

Json parse_tool_schemas(const Settings& settings, std::string_view key) {
  if (!settings.json(key).is_string()) return read_tools(settings.json(key), true, key).schemas;
  const std::string file = required_path(settings, key, "a JSON file, or a list");
  return read_tools(parse_json(read_file(file), file), true, file).schemas;
}

char parse_separator(const Settings& settings, std::string_view key) {
  const std::string text = settings.text(key);
  if (text == "tab" || text == "\\t") return '\t';
  if (text.size() != 1 || text.find_first_of("\"\r\n") == 0)
    settings.refuse(key, "one character, tab or auto");
  return text.front();
}

uint64_t parse_cache_size(const Settings& settings, std::string_view key) {
  return settings.json(key) == 0 ? 0 : settings.bytes(key);
}

std::optional<fs::path> parse_cache_folder(const Settings& settings, std::string_view key) {
  const std::string folder = required_path(settings, key, "a folder, auto or null");
  return folder == "auto" ? user_cache_folder() / "tokens" : fs::path(folder);
}

}  // namespace

Field split_name(std::optional<std::string>& field) {
  return or_auto(parsed(field, value_or_null(field), [](const Settings& settings, std::string_view key) {
    std::optional<std::string> split = optional_text(settings, key);
    parse_split_choices(split.value_or(""), key);
    return split;
  }));
}

void declare_prompt_keys(Keys& key, DataOptions& data) {
  Json& variables = data.template_variables;
  key("system", or_null(parsed(data.system, value_or_null(data.system), parse_system_message)),
      "system message for rows that have none; `null`: the adapter's, or with GSM8K's rewards one that asks "
      "for their format",
      kShapesPrompts | kWholeText);
  key("data.prompt_template", row_template(data.prompt_template),
      "Jinja that makes the prompt from a row's columns, as in `'Intent of: {{ text }}'`",
      kShapesPrompts | kWholeText);
  key("data.wrap_prompts", data.wraps_prompts,
      "put prompts through the chat template; `auto`: unless a prompt is written in it already",
      kShapesPrompts);
  key("data.add_special_tokens", data.adds_special_tokens,
      "add the tokenizer's BOS to text that goes through no chat template", kShapesPrompts);
  key("data.template_variables",
      parsed(variables, variables.empty() ? Json() : variables, parse_template_variables),
      "variables for the chat template, as in `{enable_thinking: false}`", kShapesPrompts | kOpenMap);
  key("data.max_image_tokens", whole(data.max_image_tokens, 1, 1 << 20),
      "scale each image down to at most this many tokens; `null`: the sizes of the model's processor",
      kShapesPrompts);
  key("tools.schemas", or_null(parsed(data.tools, data.tools, parse_tool_schemas)),
      "tool schemas, as a JSON file or a list, shown to the model in rows that have none", kShapesPrompts);
}

void declare_question_keys(Keys& key, DataOptions& data) {
  using enum RowFormat;
  RowFileOptions& files = data.files;
  key("data.dataset", read_apart(),
      "a file, a folder, a glob, or `owner/name` on the hub; or a list of sources", kChoosesRows);
  key("data.subset", data.subset, "subset of a folder or of a data set on the hub; `null`: its default one",
      kChoosesRows);
  key("data.split", split_name(data.split),
      "split or slice to read, such as `test`, `train[:1000]` or `train[-10%:]`; `auto`: `train`, or the "
      "only one",
      kReadsFiles);
  key("data.revision", data.revision, "the data set's branch, tag or commit on the hub; `null`: `main`",
      kChoosesRows);
  key("data.limit", whole(data.limit, 1), "read only the first N rows", kReadsFiles);
  key("data.format",
      or_null(one_of(files.format, {{"auto", kAuto},
                                    {"json", kJson},
                                    {"jsonl", kJson},
                                    {"csv", kCsv},
                                    {"tsv", kCsv},
                                    {"parquet", kParquet},
                                    {"text", kLines},
                                    {"paragraphs", kParagraphs},
                                    {"documents", kDocument}})),
      "`json`, `csv` or `parquet`; plain text as `text` (a row per line), `paragraphs` or `documents` (a row "
      "per file)",
      kReadsFiles);
  key("data.encoding", or_auto(files.encoding),
      "character encoding, by any name in `iconv -l`, such as `windows-1251`; `auto`: detect it",
      kReadsFiles);
  key("data.separator", or_auto(parsed(files.separator, value_or_null(files.separator), parse_separator)),
      "cell separator of a table: one character, or `tab`; `auto`: detect it", kReadsFiles);
  key("data.quoting", files.quoting,
      "`true`: a quote at the start of a table's cell opens a quoted cell; `false`: quotes are text",
      kReadsFiles);
  key("data.skip_bad_rows", data.skips_bad_rows,
      "skip and count malformed rows; `false`: the first one stops the run", kShapesTokens);
  key("data.rules", one_of(data.rules, {{"burnish", RowRules::kBurnish}, {"trl", RowRules::kTrl}}),
      "`burnish`, or `trl` to read rows as TRL's trainers and the Python package do", kShapesTokens);
  key("data.ignore_columns", or_null(data.ignored_columns),
      "columns to treat as metadata, which would otherwise be used or stop the run", kShapesPrompts);
  key("data.image_column", data.image_column,
      "column that holds a row's images; `auto`: `images` or `image`; `null`: read no images", kShapesTokens);
  key("data.text_column", data.text_column,
      "column that holds plain text or a whole conversation; `null`: detect it", kShapesPrompts);
  key("data.text_template", row_template(data.text_template),
      "Jinja that makes plain text from a row's columns", kShapesPrompts | kWholeText);
  key("data.prompt_column", data.prompt_column, "column that holds the prompt; `null`: detect it",
      kShapesPrompts);
  declare_prompt_keys(key, data);
}

void declare_data_keys(Keys& key, DataOptions& data) {
  using enum Truncation;
  using enum Undesirable;
  declare_question_keys(key, data);
  key("data.completion_column", data.completion_column, "column that holds the answer; `null`: detect it",
      kShapesPrompts);
  key("data.completion_template", row_template(data.completion_template),
      "Jinja that makes the answer from a row's columns", kShapesPrompts | kWholeText);
  key("data.max_length", whole(data.max_length, 2, 1 << 20), "longest example, in tokens", kShapesTokens);
  key("data.truncation",
      one_of(data.truncation,
             {{"auto", kAuto}, {"keep_start", kKeepStart}, {"keep_end", kKeepEnd}, {"split", kSplit}}),
      "for longer rows: `keep_start`, `keep_end`, or `split` into several; `auto`: split plain text, else "
      "`keep_start`",
      kShapesTokens);
  key("data.train_on",
      one_of(data.train_on,
             {{"auto", TrainOn::kAuto}, {"all", TrainOn::kAll}, {"responses", TrainOn::kResponses}}),
      "tokens to train: `responses` or `all`; `auto`: the responses, in rows that have them", kShapesTokens);
  key("data.undesirable", one_of(data.undesirable, {{"stop", kStop}, {"skip", kSkip}, {"train", kTrain}}),
      "what to do with an answer that is labelled bad: `stop`, `skip` or `train`", kShapesTokens);
  key("data.cache_dir", parsed(data.cache_folder, "auto", parse_cache_folder),
      "folder that keeps tokenized rows between runs; `auto`: `~/.cache/burnish/tokens`; `null`: keep none");
  key("data.image_cache_size", parsed(data.image_cache_bytes, "10GiB", parse_cache_size),
      "most space that a frozen vision tower's outputs take in `cache_dir`; 0 keeps none");
  key("data.eval_dataset", read_apart(),
      "source of held-out rows, or a map of names to sources; `null`: take them from `data.dataset`",
      kChoosesRows | kOpenMap);
  key("data.eval_subset", read_apart(), "subset of the held-out source", kChoosesRows);
  key("data.eval_split", read_apart("auto"),
      "split or slice to hold out, from `eval_dataset` or else `dataset`; `auto`: the former's validation or "
      "test",
      kChoosesRows);
  std::optional<int> workers;
  key("training.num_workers", whole(workers, 0, 1024),
      "threads that tokenize; `null`: the value of `threads`, up to 16");
  data.workers = std::max(1, workers.value_or(data.workers));
}

DataOptions read_data_options(const Settings& settings, DataKeys declare, const Log& log,
                              std::optional<std::string> usual_system) {
  constexpr int64_t kMostWorkers = 16;  // one thread reads the files, and cannot feed more
  const auto is_given = [&](const char* key) { return settings.has(key) && !settings.is_null(key); };
  const auto is_recorded = [&](const char* key) {
    return is_given(key) && settings.where(key) == kFromPromptingRecord;
  };
  const int64_t threads = is_given("threads") ? settings.integer("threads", 1, 1024) : usable_cores();
  DataOptions data = read_keys(
      settings, declare,
      {.system = std::move(usual_system), .workers = static_cast<int>(std::min(threads, kMostWorkers))});
  if (is_given("memory_limit")) data.memory_limit = settings.bytes("memory_limit");
  data.prompt_is_recorded = std::ranges::any_of(
      std::array{"data.text_column", "data.text_template", "data.prompt_column", "data.prompt_template"},
      is_recorded);
  data.completion_is_recorded = (data.completion_column && is_recorded("data.completion_column")) ||
                                (data.completion_template && is_recorded("data.completion_template"));
  data.is_of_a_stored_run =
      settings.has("data.dataset") && fs::path(settings.where("data.dataset")).filename() == kRunConfigFile;

  const Json templates = Keys().add(declare, data).values(kWholeText);
  for (const auto& [key, source] : templates.items()) {
    if (key != "system" && source.is_string() && has_spelled_line_break(source.get<std::string>()))
      log.warn(R"({} has \n outside braces, where it stays two characters. {{{{ "\n" }}}} is a line break)",
               key);
  }
  return data;
}

}  // namespace burnish
