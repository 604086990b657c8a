#pragma once

#include <functional>
#include <variant>

#include "train/mark_loss.h"
#include "train/pair_batches.h"

namespace burnish {

using PreferenceLoss = std::variant<PairLossOptions, MarkLossOptions>;

// Of a pair, or of one marked answer.
struct PreferenceVerdict {
  int64_t row = 0;
  double loss = 0;
  // Of the log-probability of the good answer and of the bad one, over the reference's; if the row has it.
  std::array<std::optional<double>, 2> gains{};

  bool is_right() const { return gains[0].value_or(0) > gains[1].value_or(0); }
};

// Scores rows as often as it is asked, and under the reference only once. Its arguments must outlive it.
// KTO's KL term depends on which rows meet in a batch, so it is left out.
class HeldOutPreferences {
 public:
  HeldOutPreferences(const ModelSpec& spec, const Dataset& examples, const PreferenceLoss& loss)
      : spec_(spec), examples_(examples), loss_(loss) {}

  // Of what must be in one pass, and of so many rows.
  BatchBounds bounds(int64_t rows) const;

  // In the order of the rows, on every rank. The reference is the model's base, with that adapter if there is
  // one. `progress` gets the share done after each pass, and may throw to cancel.
  using Progress = std::function<void(double)>;
  std::vector<PreferenceVerdict> judge(Device& device, const Model& model, const Adapter* reference,
                                       const PassPlan& plan, const Progress& progress);

 private:
  // These have an element for each row.
  std::vector<PairSums> score(const PairLossOptions& loss, Device& device, const Model& model,
                              const PassPlan& plan, const Progress& progress) const;
  std::vector<PairSums> score(const MarkLossOptions& loss, Device& device, const Model& model,
                              const PassPlan& plan, const Progress& progress) const;
  std::vector<PreferenceVerdict> verdicts(const PairLossOptions& loss,
                                          std::span<const PairSums> of_policy) const;
  std::vector<PreferenceVerdict> verdicts(const MarkLossOptions& loss,
                                          std::span<const PairSums> of_policy) const;

  const ModelSpec& spec_;
  const Dataset& examples_;
  PreferenceLoss loss_;
  std::vector<PairSums> of_reference_;
};

}  // namespace burnish
