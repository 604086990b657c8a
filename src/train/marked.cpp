#include "train/marked.h"

#include <numeric>

#include "train/held_out.h"
#include "train/sample_statistics.h"
#include "train/supervised.h"

namespace burnish {
namespace {

Example mismatched(const Tokens& asking, const Tokens& answering, int64_t max_length) {
  Example example{asking.ids, asking.labels};
  example.ids.resize(first_target(asking.labels));
  example.labels.resize(example.ids.size());
  example.images = images_before(asking.images, std::ssize(example.ids));
  // The answer ends where a later turn shows an image.
  const int64_t first = first_target(answering.labels);
  const auto later = std::ranges::lower_bound(answering.images, first, {}, &ImageRun::first);
  const int64_t end = later == answering.images.end() ? std::ssize(answering.ids) : later->first;
  for (int64_t i = first; i < end && std::ssize(example.ids) < max_length; ++i) {
    example.ids.push_back(answering.ids[i]);
    example.labels.push_back(answering.labels[i]);
  }
  return example;
}

}  // namespace

int64_t longest_mismatch(const Dataset& examples, int64_t max_length) {
  int64_t prompt = 0;
  int64_t answer = 0;
  for (int64_t i = 0; i < examples.size(); ++i) {
    prompt = std::max(prompt, examples.first_target(i));
    answer = std::max(answer, examples.length(i) - examples.first_target(i));
  }
  return std::min(prompt + answer, max_length);
}

MarkedObjective::Part::Part(const Batch& batch) : coefficients(batch.targets.rows.size()) {
  for (const int32_t row : batch.targets.rows) {
    if (answers.empty() || answers.back().answer != batch.origins[row].example)
      answers.push_back({batch.origins[row].example});
    ++answers.back().targets;
  }
}

std::vector<float> MarkedObjective::Part::sum(std::span<const float> log_probs) const {
  std::vector<float> sums;
  for (const Placed& placed : answers) {
    sums.push_back(
        static_cast<float>(std::accumulate(log_probs.begin(), log_probs.begin() + placed.targets, 0.0)));
    log_probs = log_probs.subspan(placed.targets);
  }
  return sums;
}

// KTO's estimate of the KL from the reference: what a micro-batch's answers gain after each other's prompts.
void MarkedObjective::estimate_kl(const Dataset& own, const PassPlan& plan) {
  device_.begin_phase("kl");
  const std::vector<std::vector<int64_t>> micro_batches =
      StepOrder{own.size(), own.size()}.micro_batches_of(0, options_.micro_batch);
  Dataset crossed;
  for (const std::vector<int64_t>& together : micro_batches) {
    for (int64_t before = together.back(); const int64_t i : together) {
      Example example = mismatched(own.read(i), own.read(std::exchange(before, i)), options_.max_length);
      example.row = i;
      crossed.add(example);
    }
  }
  const std::vector<RowLoss> now = score_rows(device_, model_, crossed, plan, {});
  const std::vector<RowLoss> then = score_rows(device_, reference_, crossed, plan, {});
  for (const std::vector<int64_t>& together : micro_batches) {
    double gains = 0;
    for (const int64_t i : together) gains += then[i].sum - now[i].sum;
    for (const int64_t i : together) answers_[i].kl = std::max(gains / std::ssize(together), 0.0);
  }
}

// On the very batch that is trained, so that a model which equals its reference gains exactly 0.
void MarkedObjective::score_reference(const Part& part, const Batch& batch, const PassPlan& plan) {
  const auto is_known = [&](const Placed& placed) {
    return known_.has(answers_[placed.answer].row, answers_[placed.answer].side);
  };
  if (std::ranges::all_of(part.answers, is_known)) return;
  device_.begin_phase("reference");
  const std::vector<float> sums = part.sum(score_batch(device_, reference_, batch, plan, 1).log_probs);
  for (size_t i = 0; i < sums.size(); ++i) {
    const Answer& answer = answers_[part.answers[i].answer];
    if (!is_known(part.answers[i])) known_[answer.row][answer.side] = sums[i];
  }
}

Step MarkedObjective::step(int64_t index, const PassPlan& plan) {
  const std::vector<int64_t> examples = options_.order.examples_of(index);
  const Dataset own = examples_.renumbered(examples);
  Step step = lay_out_step(own, {own.size(), own.size()}, 0, model_.ranks(),
                           options_.balances ? options_.micro_batch : 0, plan.tokens);
  answers_.clear();
  for (const int64_t example : examples)
    answers_.push_back({examples_.row(example), is_bad(examples_.mark(example)) ? 1U : 0U});
  for (int64_t& row : step.rows) row = answers_[row].row;
  if (options_.loss.subtracts_kl) estimate_kl(own, plan);
  parts_.clear();
  for (const Batch& batch : step.batches) score_reference(parts_.emplace_back(batch), batch, plan);
  reference_.finish_walks();
  return step;
}

Batch MarkedObjective::worst_batch(const PassPlan& plan) {
  Batch batch = worst_case_batch(plan.tokens);
  parts_ = {Part(batch)};
  parts_.front().answers.clear();
  return batch;
}

void MarkedObjective::preview(size_t part, std::span<const float> log_probs) {
  Part& own = parts_[part];
  const std::vector<float> sums = own.sum(log_probs);
  const auto count = static_cast<double>(answers_.size());
  own.loss = 0;
  auto next = own.coefficients.begin();
  for (size_t i = 0; i < sums.size(); ++i) {
    Answer& answer = answers_[own.answers[i].answer];
    answer.gain = double{sums[i]} - known_[answer.row][answer.side];
    const MarkLoss term = mark_loss(options_.loss, answer.side == 0, answer.gain, answer.kl);
    own.loss += term.loss / count;
    next = std::fill_n(next, own.answers[i].targets, static_cast<float>(-term.slope / count));
  }
}

Coefficients MarkedObjective::coefficients(const Pass& /*pass*/, size_t part) const {
  return given_coefficients(device_, parts_[part].coefficients);
}

// Another rank may be dealt an answer next time, so all learn the reference's sums.
Json MarkedObjective::finish_step() {
  Json own = Json::array();
  for (const Part& part : parts_) {
    for (const Placed& placed : part.answers) {
      const Answer& answer = answers_[placed.answer];
      own.push_back(
          {{"answer", placed.answer}, {"sum", known_[answer.row][answer.side]}, {"gain", answer.gain}});
    }
  }
  for (const Json& theirs : model_.pool(own)) {
    for (const Json& found : theirs) {
      Answer& answer = answers_[found["answer"].get<size_t>()];
      known_[answer.row][answer.side] = static_cast<float>(number_in(found, "sum"));
      answer.gain = number_in(found, "gain");
    }
  }
  std::array<std::vector<double>, 2> rewards;
  double right = 0;
  double kl = 0;
  for (const Answer& answer : answers_) {
    rewards[answer.side].push_back(options_.loss.beta * answer.gain);
    right += (answer.side == 0 ? answer.gain > 0 : answer.gain < 0) ? 1 : 0;
    kl += answer.kl;
  }
  const auto mean = [&](size_t side) {
    return rewards[side].empty() ? NAN : statistics_of(rewards[side]).mean;
  };
  const auto count = static_cast<double>(answers_.size());
  return {{"rewards/chosen", mean(0)},
          {"rewards/rejected", mean(1)},
          {"rewards/margins", mean(0) - mean(1)},
          {"rewards/accuracies", right / count},
          {"kl", kl / count}};
}

}  // namespace burnish
