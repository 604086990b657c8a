#pragma once

#include "loop/training_task.h"

namespace burnish {

// The day that a chat template writes into a run's rows: the one on which the run began, so that they give
// the same tokens whenever it is resumed. It is recorded with the digest of the data.
class RunDay {
 public:
  RunDay(const LoadedModel& model, const RunStart& start);

  DataSources applied_to(DataSources sources) const;
  Json added_to(Json digest) const;

 private:
  std::optional<std::string> day_;  // none if the template has no date, or the run recorded none
};

}  // namespace burnish
