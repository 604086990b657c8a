#include "train/held_out_preferences.h"

#include <map>

#include "train/held_out.h"

namespace burnish {

BatchBounds HeldOutPreferences::bounds(int64_t rows) const {
  return std::holds_alternative<PairLossOptions>(loss_) ? PairLayout{spec_, examples_}.bounds(rows)
                                                        : batch_bounds(examples_, 2 * rows);
}

std::vector<PairSums> HeldOutPreferences::score(const PairLossOptions& loss, Device& device,
                                                const Model& model, const PassPlan& plan,
                                                const Progress& progress) const {
  const PairLayout layout{spec_, examples_, loss.trains_prompt()};
  const int64_t ranks = model.ranks().mesh().data_ranks();
  const StepOrder order{layout.count(), kRowsScoredAtOnce / 2 * ranks};
  std::vector<PairSums> all(layout.count());
  for (int64_t group = 0, done = 0; group < order.steps_per_epoch(); ++group) {
    Json own = Json::array();
    for (const PairBatch& batch : layout.lay_out_own(model.ranks(), order.examples_of(group), plan.tokens)) {
      const std::vector<PairSums> sums = batch.sum(score_batch(device, model, batch.batch, plan).log_probs);
      for (size_t i = 0; i < sums.size(); ++i)
        own.push_back({{"pair", batch.pairs[i].index},
                       {"prompt", sums[i].prompt},
                       {"chosen", sums[i].answers[0]},
                       {"rejected", sums[i].answers[1]}});
      done += ranks * std::ssize(sums);
      progress(std::min(1.0, static_cast<double>(done) / layout.count()));
    }
    for (const Json& theirs : model.pool(own)) {
      for (const Json& one : theirs) {
        const auto sum = [&](const char* name) { return static_cast<float>(number_in(one, name)); };
        all[one["pair"].get<size_t>()] = {sum("prompt"), {sum("chosen"), sum("rejected")}};
      }
    }
  }
  progress(1);
  return all;
}

std::vector<PairSums> HeldOutPreferences::score(const MarkLossOptions& /*loss*/, Device& device,
                                                const Model& model, const PassPlan& plan,
                                                const Progress& progress) const {
  std::map<int64_t, PairSums> by_row;
  for (const size_t side : {0, 1}) {
    const Dataset own = examples_.select_marks([&](Mark mark) { return is_bad(mark) == (side == 1); });
    for (const RowLoss& row :
         score_rows(device, model, own, plan, [&](double share) { progress((side + share) / 2); }))
      by_row[row.row].answers[side] = static_cast<float>(-row.sum);
  }
  progress(1);
  std::vector<PairSums> all;
  all.reserve(by_row.size());
  for (const auto& entry : by_row) all.push_back(entry.second);
  return all;
}

std::vector<PreferenceVerdict> HeldOutPreferences::verdicts(const PairLossOptions& loss,
                                                            std::span<const PairSums> of_policy) const {
  const PairLayout layout{spec_, examples_, loss.trains_prompt()};
  std::vector<PreferenceVerdict> all;
  for (int64_t i = 0; i < layout.count(); ++i) {
    const PairLengths lengths = layout.lengths_of(i);
    const AnswerSums& now = of_policy[i].answers;
    const AnswerSums& then = of_reference_[i].answers;
    all.push_back(
        {examples_.row(2 * i),
         pair_loss(loss, lengths, now, then).loss + CrossEntropyWeights(loss, lengths).loss(of_policy[i]),
         {double{now[0]} - then[0], double{now[1]} - then[1]}});
  }
  return all;
}

std::vector<PreferenceVerdict> HeldOutPreferences::verdicts(const MarkLossOptions& loss,
                                                            std::span<const PairSums> of_policy) const {
  std::vector<PreferenceVerdict> all;
  for (int64_t i = 0; i < examples_.size(); ++i) {
    if (examples_.starts_row(i)) all.push_back({examples_.row(i)});
    const Mark mark = examples_.mark(i);
    const size_t side = is_bad(mark) ? 1 : 0;
    const double gain =
        double{of_policy[all.size() - 1].answers[side]} - of_reference_[all.size() - 1].answers[side];
    all.back().gains[side] = gain;
    all.back().loss += mark_loss(loss, side == 0, gain, 0).loss / (is_of_pair(mark) ? 2 : 1);
  }
  return all;
}

std::vector<PreferenceVerdict> HeldOutPreferences::judge(Device& device, const Model& model,
                                                         const Adapter* reference, const PassPlan& plan,
                                                         const Progress& progress) {
  const auto sums_under = [&](const Adapter* adapter, double begin, double end) {
    const Progress own = [&](double share) { progress(begin + (end - begin) * share); };
    return std::visit(
        [&](const auto& loss) {
          return score(loss, device, {model.spec, model.weights, adapter}, plan, own);
        },
        loss_);
  };
  const bool is_reference = model.adapter == reference;
  const double spent = !of_reference_.empty() ? 0 : is_reference ? 1 : 0.5;
  if (of_reference_.empty()) of_reference_ = sums_under(reference, 0, spent);
  const std::vector<PairSums> of_policy = is_reference ? of_reference_ : sums_under(model.adapter, spent, 1);
  return std::visit([&](const auto& loss) { return verdicts(loss, of_policy); }, loss_);
}

}  // namespace burnish
