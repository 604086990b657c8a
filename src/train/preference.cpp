#include "train/preference.h"

#include "train/held_out.h"

namespace burnish {

void PreferenceObjective::lay_out(int64_t index, int64_t tokens, Step& step) {
  const auto add = [&](std::vector<PairBatch> batches) {
    for (PairBatch& pairs : batches) parts_.push_back({std::move(pairs)});
  };
  parts_.clear();
  if (!options_.balances)
    return add(layout_.lay_out_own(model_.ranks(), options_.order.examples_of(index), tokens));
  deal_micro_batches(
      model_.ranks(), options_.order.micro_batches_of(index, options_.micro_batch),
      [&](int64_t pair) { return layout_.tokens_of(pair); }, step,
      [&](std::span<const int64_t> pairs) {
        add(layout_.lay_out(pairs, tokens));
        return parts_.size();
      });
}

// On the very batch that is trained, so that a model which equals its reference has margins of exactly 0.
void PreferenceObjective::score_reference(const PairBatch& pairs, const PassPlan& plan) {
  const auto is_known = [&](const PlacedPair& pair) { return known_.has(pair.row); };
  if (!options_.loss.has_reference() || std::ranges::all_of(pairs.pairs, is_known)) return;
  device_.begin_phase("reference");
  const std::vector<PairSums> sums =
      pairs.sum(score_batch(device_, reference_, pairs.batch, plan, 1).log_probs);
  for (size_t i = 0; i < sums.size(); ++i) {
    if (!is_known(pairs.pairs[i])) known_[pairs.pairs[i].row] = sums[i].answers;
  }
}

Step PreferenceObjective::step(int64_t index, const PassPlan& plan) {
  Step step;
  weights_.clear();
  const auto count = static_cast<double>(options_.order.examples_of(index).size());
  for (const std::vector<int64_t>& pairs : options_.order.micro_batches_of(index, options_.micro_batch)) {
    PairLengths together;
    for (const int64_t pair : pairs) {
      const PairLengths lengths = layout_.lengths_of(pair);
      together.prompt += lengths.prompt;
      together.answers[0] += lengths.answers[0];
      step.rows.push_back(layout_.examples.row(2 * pair));
      step.tokens += layout_.tokens_of(pair);
    }
    CrossEntropyWeights weights(options_.loss, together);
    weights.of_prompt *= std::ssize(pairs) / count;
    weights.of_chosen *= std::ssize(pairs) / count;
    for (const int64_t pair : pairs) weights_.emplace(pair, weights);
  }
  lay_out(index, plan.tokens, step);
  for (const Part& part : parts_) {
    score_reference(part.pairs, plan);
    step.batches.push_back(part.pairs.batch);
  }
  reference_.finish_walks();
  return step;
}

Batch PreferenceObjective::worst_batch(const PassPlan& plan) {
  parts_ = {{.pairs = {worst_case_batch(plan.tokens)}}};
  return parts_.front().pairs.batch;
}

void PreferenceObjective::preview(size_t part, std::span<const float> log_probs) {
  Part& own = parts_[part];
  const std::vector<PairSums> sums = own.pairs.sum(log_probs);
  const auto count = static_cast<double>(weights_.size());
  own.coefficients.assign(own.pairs.batch.targets.rows.size(), 0);
  own.terms.clear();
  own.loss = 0;
  auto next = own.coefficients.begin();
  for (size_t i = 0; i < sums.size(); ++i) {
    const auto& [index, row, lengths] = own.pairs.pairs[i];
    const CrossEntropyWeights& weights = weights_.at(index);
    const PairLoss& term =
        own.terms.emplace_back(pair_loss(options_.loss, lengths, sums[i].answers, known_[row]));
    own.loss += term.loss / count + weights.loss(sums[i]);
    next = std::fill_n(next, lengths.prompt, static_cast<float>(weights.of_prompt));
    next =
        std::fill_n(next, lengths.answers[0], static_cast<float>(weights.of_chosen - term.slopes[0] / count));
    next = std::fill_n(next, lengths.answers[1], static_cast<float>(-term.slopes[1] / count));
  }
}

Coefficients PreferenceObjective::coefficients(const Pass& /*pass*/, size_t part) const {
  return given_coefficients(device_, parts_[part].coefficients);
}

// Another rank may be dealt a pair next time, so all learn the reference's sums.
Json PreferenceObjective::finish_step() {
  Json own = Json::array();
  for (const Part& part : parts_) {
    for (size_t i = 0; i < part.terms.size(); ++i) {
      const int64_t row = part.pairs.pairs[i].row;
      const std::array<double, 2>& rewards = part.terms[i].rewards;
      own.push_back({{"row", row},
                     {"chosen_sum", known_[row][0]},
                     {"rejected_sum", known_[row][1]},
                     {"chosen", rewards[0]},
                     {"rejected", rewards[1]}});
    }
  }
  double chosen = 0;
  double rejected = 0;
  double right = 0;
  for (const Json& theirs : model_.pool(own)) {
    for (const Json& pair : theirs) {
      known_[pair["row"].get<int64_t>()] = {static_cast<float>(number_in(pair, "chosen_sum")),
                                            static_cast<float>(number_in(pair, "rejected_sum"))};
      const std::array rewards = {number_in(pair, "chosen"), number_in(pair, "rejected")};
      chosen += rewards[0];
      rejected += rewards[1];
      right += rewards[0] > rewards[1] ? 1 : 0;
    }
  }
  const auto count = static_cast<double>(weights_.size());
  return {{"rewards/chosen", chosen / count},
          {"rewards/rejected", rejected / count},
          {"rewards/margins", (chosen - rejected) / count},
          {"rewards/accuracies", right / count}};
}

}  // namespace burnish
