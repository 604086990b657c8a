#include "loop/trained_rows.h"

#include "data/loading.h"
#include "data/problems.h"
#include "data/sources/source_reader.h"
#include "hub/digest.h"
#include "runs/run_folder.h"
#include "runs/saved_runs.h"

namespace burnish {
namespace {

fs::path cached_prompts(std::string_view digest) { return user_cache_folder() / "trained_rows" / digest; }

// A run of version 1 kept no hashes, so its data is read again. It knows its held-out rows by number.
std::optional<KeySet> read_prompts_again(const LoadedModel& model, const fs::path& record,
                                         const JobCallbacks& callbacks) try {
  const Json config = read_saved_config(record / kRunConfigFile);
  Settings settings(compose({.builtin = {{"data.yaml", Keys().add(declare_data_keys).yaml()}},
                             .primary = "data",
                             .looks_in_working_folder = false}));
  const Json data = config.value("data", Json::object());
  for (const auto& [name, value] : data.items())
    settings.inherit(join_key("data", name), value, (record / kRunConfigFile).string());
  const std::vector<RowEncoder> encoders =
      model.encoders(without_cache_writes(SourceReader(settings).sources()));
  DataCallbacks quiet = callbacks.for_data();
  quiet.log = {};

  std::vector<int64_t> held_out = SavedModel{std::nullopt, record}.held_out_rows();
  std::ranges::sort(held_out);
  std::vector<uint64_t> keys;
  const auto add = [&](uint64_t key) { keys.push_back(key); };
  if (recorded_command(record) == "grpo") {
    LoadedProblems loaded = load_problems(encoders, quiet);
    hold_out_problems(loaded.problems, held_out);
    prompts_of(loaded.problems)(add);
  } else {
    hold_out(load_rows(encoders, quiet).examples, held_out).train.prompts()(add);
  }
  return KeySet(std::move(keys));
} catch (const InputError&) {
  return std::nullopt;
}

}  // namespace

void record_trained_prompts(LoadedModel& model, const fs::path& run, const RowHistory& before,
                            const PromptWalk& now, uint64_t seed) {
  before.trained.write(run / kTrainedRowsFile, now);
  const std::string digest = sha256_of_file(run / kTrainedRowsFile, {});
  model.record_trained_rows({{"sha256", digest},
                             {"split_seed", before.split_seed.value_or(seed)},
                             {"has_unknown_past", before.is_unknown}},
                            fs::absolute(run));
  // Without the copy, only an adapter that has left its run loses its history, and its next run says so.
  std::error_code unwritable;
  fs::create_directories(cached_prompts(digest).parent_path(), unwritable);
  fs::copy_file(run / kTrainedRowsFile, cached_prompts(digest), fs::copy_options::skip_existing, unwritable);
}

bool has_unknown_past(const Json& note) {
  return note.contains("has_unknown_past") && note["has_unknown_past"] == true;
}

std::optional<KeySet> find_trained_prompts(const LoadedModel& model, const std::optional<fs::path>& record,
                                           const JobCallbacks& callbacks) {
  const std::optional<fs::path> own = record ? record : model.record();
  const std::optional<fs::path> run = own ? run_of_record(*own) : std::nullopt;
  const std::string_view digest = record ? "" : text_field(model.trained_rows(), "sha256");
  if (digest.size() == kSha256Digits && !fs::path(digest).has_parent_path() &&
      is_there(cached_prompts(digest)) && has_digest(cached_prompts(digest), digest, {}))
    return KeySet::read(cached_prompts(digest));
  if (run && is_there(*run / kTrainedRowsFile)) return KeySet::read(*run / kTrainedRowsFile);
  if (own) return read_prompts_again(model, *own, callbacks);
  const bool starts_as_base =
      model.has_new_adapter() || (model.is_fully_tuned() && !model.options().source.adapter);
  const bool was_trained = !digest.empty() || (model.adapter_spec() && !starts_as_base);
  return was_trained ? std::nullopt : std::optional(KeySet());
}

}  // namespace burnish
