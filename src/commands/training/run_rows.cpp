#include "commands/training/run_rows.h"

#include "data/digest.h"
#include "data/holding_out.h"
#include "data/mixing.h"

namespace burnish {

RunRows::RunRows(LoadedModel& model, const TrainingOptions& options, const RunStart& start,
                 const JobCallbacks& callbacks, TrainingTask& task)
    : day_(model, start) {
  const LoadedRows all = load_rows(model.encoders(day_.applied_to(options.data)), callbacks.for_data());
  const LoadedRows other = load_rows(model.encoders(day_.applied_to(options.held_out)), callbacks.for_data());
  for (const LoadedRows* rows : {&all, &other})
    model.expect_images(rows->reading.images, &options.data.front());
  const Split split = hold_out(all.examples, start.history.choose(all.examples.rows(), options));
  all_held_out_ = options.held_out.empty() ? split.held_out : other.examples;
  train = weighted(split.train, options.data, all.reading, options.row_seed(), callbacks.log);
  const HeldOutRows& held_out = task.held_out.emplace(all_held_out_.rows(), other.reading, train.prompts(),
                                                      start.history, options, callbacks.log);
  scored = all_held_out_.select_rows([&](int64_t row) { return held_out.is_scored(row); });
  last_row = all.reading.rows();
  task.row_counts = held_out.count_rows(all.reading, count_distinct_rows(train.rows()));
  task.scored_rows = scored.count_rows();
  task.template_needs = all.reading.needs;
  note_tokens(task);
}

void RunRows::note_tokens(TrainingTask& task) const {
  constexpr int64_t kEnoughRows = 16;  // to meet all of a template's tokens
  for (int64_t i = 0; i < std::min(kEnoughRows, train.size()); ++i) {
    const Tokens row = train.read(i);
    task.read_tokens.merge(embedded_tokens(row.ids, row.images));
    task.written_tokens.insert(row.labels.begin() + 1, row.labels.end());
  }
  task.written_tokens.erase(kIgnoredLabel);
}

Json RunRows::digest() const {
  DataDigest all;
  all.add_rows(train);
  all.add_rows(all_held_out_);
  return day_.added_to(all.to_json());
}

int64_t guess_steps(const TrainingOptions& options, const JobCallbacks& callbacks) {
  callbacks.log.info("The model has no tokenizer, so every row counts as @data.max_length = {} tokens",
                     longest_max_length(options.data));
  int64_t rows = count_rows(options.data, callbacks.for_data());
  if (options.held_out.empty()) rows -= held_out_count(rows, options.eval_fraction);
  count_rows(options.held_out, callbacks.for_data());
  return options.schedule_for(options.order(rows).steps_per_epoch()).steps;
}

void warn_of_rows_past_context(const LoadedModel& model, int64_t longest, const Log& log) {
  const LoadedModel* teacher = model.teacher();
  const bool is_teachers = teacher != nullptr && teacher->spec().context_length < model.spec().context_length;
  const int64_t context = (is_teachers ? *teacher : model).spec().context_length;
  if (longest <= context) return;
  log.warn(
      "the longest row has {0} tokens, and the {2} was made for {1}. @data.max_length={1} would cut rows "
      "to that",
      longest, context, is_teachers ? "teacher" : "model");
}

}  // namespace burnish
