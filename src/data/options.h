#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/rows.h"
#include "hub/settings.h"

namespace burnish {

enum class TrainOn { kAuto, kAll, kResponses };
// Whose choices hold where TRL documents others than the command's. The Python package asks for TRL's.
enum class RowRules { kBurnish, kTrl };
// What becomes of a row that is longer than max_length. kAuto splits plain text, and keeps others' start.
enum class Truncation { kAuto, kKeepStart, kKeepEnd, kSplit };
// What becomes of a row whose label marks its answer as bad, as in KTO's data.
enum class Undesirable { kStop, kSkip, kTrain };
// What an objective takes a row for.
enum class RowUse {
  kAnswers,           // to be trained on
  kPairs,             // a better and a worse answer to one prompt, which give two examples in that order
  kMarked,            // an answer that is marked as good or bad, or a pair
  kPrompts,           // for the model to answer
  kAnswersOrPrompts,  // the latter, where it has no answer
  kAsGiven,           // a pair or a marked answer where it looks like one, and else kAnswers
};

// Which rows of one source are read, and what each becomes. option_keys.cpp declares the keys.
struct DataOptions {
  std::string dataset;  // a file, a folder, a glob, a name on the hub, or "builtin"
  std::optional<int64_t> limit;
  std::optional<std::string> text_column;
  std::optional<std::string> prompt_column;
  std::optional<std::string> completion_column;
  std::vector<std::string> ignored_columns;
  int64_t max_length = 2048;
  Truncation truncation = Truncation::kAuto;
  TrainOn train_on = TrainOn::kAuto;
  RowRules rules = RowRules::kBurnish;
  Undesirable undesirable = Undesirable::kStop;
  std::optional<bool> wraps_prompts;  // in the chat template; by default, unless they are in it already
  bool adds_special_tokens = true;    // the tokenizer's BOS, to text that goes through no chat template

  std::optional<std::string> revision;
  std::optional<std::string> subset;
  std::optional<std::string> split;  // "train[:1000]"
  bool is_held_out = false;          // so with no split named, a validation or test split comes first
  RowFileOptions files;
  // Jinja, in place of the column of the same name.
  std::optional<std::string> text_template;
  std::optional<std::string> prompt_template;
  std::optional<std::string> completion_template;
  // Whether the column or template of each half is the adapter's and not the user's. A row of ids or messages
  // then bypasses it, as does one that has a prompt or an answer under a usual name instead.
  bool prompt_is_recorded = false;
  bool completion_is_recorded = false;
  // Whether a stored run names this source. What that run trained on is no longer in doubt.
  bool is_of_a_stored_run = false;
  std::optional<std::string> image_column = "auto";
  std::optional<std::string> why_no_images =
      "only text is read";  // the encoder says so, if its model takes none
  std::optional<int64_t> max_image_tokens;
  bool skips_bad_rows = false;
  std::optional<std::string> system;  // for conversations that have no system message of their own
  Json template_variables = Json::object();
  std::optional<std::string> day;  // that the chat template takes for today
  RowUse use = RowUse::kAnswers;
  Json tools;                   // schemas, for rows that have none of their own
  bool asks_for_calls = false;  // a row to be answered gives a prompt for each of its turns with tool calls

  // These change no token.
  std::string name;           // of a named held-out set
  bool has_siblings = false;  // so that a key for it alone belongs in its map
  double weight = 1;          // how many times an epoch sees each row
  int workers = 1;
  std::optional<uint64_t> memory_limit;
  std::optional<fs::path> cache_folder;
  bool may_write_cache = true;
  uint64_t image_cache_bytes = uint64_t{10} << 30;
};

// Read one after another. Rows are numbered from 1 through them all.
using DataSources = std::vector<DataOptions>;

// "a.jsonl, b.csv"
std::string describe_sources(std::span<const DataOptions> sources);
int64_t longest_max_length(std::span<const DataOptions> sources);
DataSources without_cache_writes(DataSources sources);
DataSources used_as(RowUse use, DataSources sources);

// How reading speaks to its caller. Each may be empty, and all are called on the caller's thread.
struct DataCallbacks : HubCallbacks {
  DataCallbacks() = default;
  DataCallbacks(Log only) : HubCallbacks{std::move(only)} {}  // implicit, for a caller with nothing else
  DataCallbacks(HubCallbacks hub, std::function<void(double)> on_progress)
      : HubCallbacks(std::move(hub)), on_share_read(std::move(on_progress)) {}

  std::function<void(double)> on_share_read;
};

}  // namespace burnish
