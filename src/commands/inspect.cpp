#include "commands/inspect.h"

#include "commands/training/distillation.h"
#include "commands/training/dpo.h"
#include "commands/training/kto.h"
#include "data/loading.h"
#include "model/json_fields.h"
#include "runs/prompting.h"

namespace burnish {
namespace {

// It takes the keys of the commands that train on rows, so that the same overrides show what they would read.
Keys inspect_keys() {
  return training_keys()
      .add(declare_dpo_keys)
      .add(declare_kto_keys)
      .add(declare_distill_keys)
      .set_shown(false, {""})
      .set_shown(true, {"seed", "threads", "memory_limit", "adapter", "system", "tools.schemas", "model.name",
                        "model.revision", "model.tokenizer", "model.chat_template", "data",
                        "training.data_seed", "training.num_workers", "training.log_level"})
      .set_shown(false, {"data.packing", "data.shuffle", "data.cache_dir"});
}

// As a run that starts from the adapter would.
void take_adapters_columns(Settings& settings, const Log& /*log*/) {
  if (const std::optional<std::string> adapter = optional_path(settings, "adapter"))
    take_prompt_columns(settings, read_prompting(*adapter));
}

}  // namespace

TrainingOptions read_inspect_options(const Settings& settings, const ModelOptions& model, const Log& log) {
  TrainingOptions options = read_training_options(settings, model, log);
  const DistillOptions distill = read_keys(settings, declare_distill_keys);
  RowUse use = settings.was_set("kto.loss_type") ? RowUse::kMarked : RowUse::kAsGiven;
  if (distill.teacher || distill.on_policy) use = distill.row_use();
  for (DataSources* sources : {&options.data, &options.held_out})
    *sources = used_as(use, std::move(*sources));
  return options;
}

Inspector::Inspector(const ModelSource& source, JobCallbacks callbacks) : callbacks_(std::move(callbacks)) {
  Repository repository = open_repository(source.name, source.revision, callbacks_);
  // With a tokenizer of its own, the model need not even be reachable.
  ModelSource own = source;
  own.reads_model = !source.tokenizer || repository.is_local();
  text_ = load_text_files(own, repository, callbacks_);
  if (const auto config = own.reads_model ? repository.find("config.json") : std::nullopt) {
    vocabulary_ = JsonFields(*config).size("vocab_size", vocabulary_);
  }
}

DataStatistics Inspector::run(const TrainingOptions& options,
                              const std::function<void(const Example&)>& visit) const {
  DataStatistics statistics;
  RepeatFinder repeats;
  const auto add_row = [&](std::span<const Example> row) {
    statistics.add(row);
    repeats.add(row);
    for (const Example* example : examples_to_show(row)) visit(*example);
  };
  statistics.skipped_rows =
      for_each_row(row_encoders(text_, vocabulary_, options.data), callbacks_.for_data(), add_row)
          .skipped_rows;
  if (options.held_out.empty()) {
    std::move(repeats).count(options.eval_fraction, options.row_seed(), statistics);
    return statistics;
  }
  RepeatFinder held_out;
  for_each_row(row_encoders(text_, vocabulary_, options.held_out), callbacks_.for_data(),
               [&](std::span<const Example> row) { held_out.add(row); });
  std::move(repeats).count(held_out, statistics);
  return statistics;
}

std::vector<MarkedStretch> Inspector::mark(const Example& example) const {
  std::optional<StreamDecoder> decoder;
  if (text_) decoder.emplace(text_->tokenizer, false);
  std::vector<MarkedStretch> stretches;
  auto image = example.images.begin();
  for (size_t i = 0; i < example.ids.size(); ++i) {
    const bool trained = i > 0 && example.labels[i] != kIgnoredLabel;
    if (stretches.empty() || stretches.back().trained != trained) stretches.push_back({"", trained});
    stretches.back().text += decoder ? decoder->push(example.ids[i]) : fmt::format(" {}", example.ids[i]);
    if (image == example.images.end() || std::cmp_not_equal(image->first, i)) continue;
    stretches.back().text += fmt::format("×{}", image->tokens());
    i = image++->end() - 1;
  }
  if (decoder && !stretches.empty()) stretches.back().text += decoder->finish();
  return stretches;
}

constinit const Command kInspectCommand = {
    .name = "inspect",
    .summary = "Show rows as the model will see them, with the trained tokens marked",
    .examples =
        "  burnish inspect data=chats.jsonl                 the first rows, and statistics of all\n"
        "  burnish inspect data=chats.jsonl data.limit=20   each of the first 20\n"
        "  burnish inspect data=chats.jsonl --json          every row's ids and labels\n",
    .keys = inspect_keys,
    .take_from_run = take_adapters_columns};

}  // namespace burnish
