#include "loop/held_out_rows.h"

#include <algorithm>

#include "base/strings.h"
#include "data/holding_out.h"
#include "loop/trained_rows.h"
#include "runs/run_folder.h"

namespace burnish {

std::vector<int64_t> RowHistory::choose(const RowWalk& rows, const TrainingOptions& options) const {
  if (!options.held_out.empty()) return {};
  return held_out_rows ? *held_out_rows
                       : choose_held_out_rows(rows, options.eval_fraction,
                                              split_seed.value_or(options.row_seed()), trained);
}

RowHistory find_row_history(const LoadedModel& model, const std::optional<Resumption>& resumption,
                            const JobCallbacks& callbacks) {
  const Json note =
      resumption ? read_notes(resumption->checkpoint.folder).raw("trained_rows") : model.trained_rows();
  RowHistory history{.is_unknown = has_unknown_past(note)};
  if (note.contains("split_seed") && note["split_seed"].is_number_unsigned())
    history.split_seed = note["split_seed"].get<uint64_t>();
  if (resumption) {
    const Json before = resumption->state.value("before", Json());
    history.trained = KeySet::read(resumption->history / kTrainedRowsFile);
    history.held_out_rows = resumption->state.value("held_out_rows", std::vector<int64_t>());
    history.scores_every_row = before.is_object() && before.value("by_prompt", Json()).empty();
    return history;
  }
  std::optional<KeySet> trained = find_trained_prompts(model, std::nullopt, callbacks);
  history.is_unknown = history.is_unknown || !trained;
  history.trained = std::move(trained).value_or(KeySet());
  return history;
}

HeldOutRows::HeldOutRows(const RowWalk& held_out, const Reading& reading, const PromptWalk& training,
                         const RowHistory& history, const TrainingOptions& options, const Log& log)
    : sources_(options.held_out), reading_(reading), was_trained_on_(std::max<size_t>(1, sources_.size())) {
  const std::set<int64_t> overlap = find_overlap(held_out, training, history.trained);
  std::vector<int64_t> counts(was_trained_on_.size());
  std::vector<int64_t> overlaps(was_trained_on_.size());
  held_out([&](int64_t row, const RowKeys& keys) {
    const size_t source = sources_.empty() ? 0 : reading.source_of(row);
    rows_[row] = {keys, source};
    ++counts[source];
    overlaps[source] += overlap.contains(row) ? 1 : 0;
  });
  for (size_t i = 0; i < counts.size(); ++i) {
    if (overlaps[i] == 0) continue;
    overlapping_ += overlaps[i];
    was_trained_on_[i] = overlaps[i] == counts[i];
    const bool stay = was_trained_on_[i] || history.scores_every_row;
    log.warn("{}: {} of its {} {} a prompt that is also trained on, {}",
             sources_.empty() ? "the held-out share" : sources_[i].dataset, format_count(overlaps[i]),
             counted(counts[i], "row"), overlaps[i] == 1 ? "has" : "have",
             stay ? "so its score says little of new rows" : "and so will not be scored");
    if (!stay)
      std::erase_if(rows_, [&](const auto& entry) {
        return entry.second.source == i && overlap.contains(entry.first);
      });
  }
}

RunScore HeldOutRows::sum_up(std::span<const RowScore> scores, const Measure& measure,
                             const std::function<bool(size_t)>& has_source) const {
  RunScore total{measure};
  RowScore all;
  std::map<uint64_t, RowScore> by_prompt;
  for (const RowScore& score : scores) {
    const Row& row = rows_.at(score.row);
    if (!has_source(row.source)) continue;
    for (RowScore* into : {&all, &by_prompt[row.keys.prompt]}) {
      into->sum += score.sum;
      into->weight += score.weight;
    }
    ++total.rows;
    if (score.is_right) total.right_rows = total.right_rows.value_or(0) + (*score.is_right ? 1 : 0);
  }
  total.value = all.weight > 0 ? all.sum / all.weight : 0;
  for (const auto& [prompt, own] : by_prompt)
    total.by_prompt.push_back(own.weight > 0 ? own.sum / own.weight : NAN);
  return total;
}

RunScore HeldOutRows::sum_up(std::span<const RowScore> scores, const Measure& measure) const {
  const bool all_were_trained_on = std::ranges::count(was_trained_on_, false) == 0;
  RunScore pooled =
      sum_up(scores, measure, [&](size_t source) { return all_were_trained_on || !was_trained_on_[source]; });
  pooled.was_trained_on = all_were_trained_on;
  for (size_t i = 0; i < sources_.size(); ++i) {
    if (sources_[i].name.empty()) continue;
    RunScore& set =
        pooled.sets.emplace_back(sum_up(scores, measure, [&](size_t source) { return source == i; }));
    set.name = sources_[i].name;
    set.was_trained_on = was_trained_on_[i];
  }
  return pooled;
}

RowCounts HeldOutRows::count_rows(const Reading& training, int64_t trained) const {
  RowCounts counts{.read = training.rows() + reading_.rows(),
                   .trained = trained,
                   .held_out = std::ranges::count_if(
                       rows_, [&](const auto& entry) { return !was_trained_on_[entry.second.source]; }),
                   .cut = training.cut_rows + reading_.cut_rows,
                   .overlapping = overlapping_};
  counts.left_out = counts.read - counts.trained - counts.held_out;
  return counts;
}

std::vector<int64_t> HeldOutRows::numbers() const {
  std::vector<int64_t> rows;
  for (const auto& [number, row] : rows_) {
    if (sources_.empty()) rows.push_back(number);
  }
  return rows;
}

std::vector<std::string> HeldOutRows::keys() const {
  std::vector<std::string> all;
  for (const auto& [number, row] : rows_) {
    if (sources_.empty()) all.push_back(fmt::format("{:016x}{:016x}", row.keys.prompt, row.keys.content));
  }
  return all;
}

}  // namespace burnish
