#pragma once

#include "loading/loaded_model.h"

namespace burnish {

struct LogitsRow {
  Prompt prompt;
  int64_t wanted = 0;  // of its last positions
};

// Fills `logits`, [all that are wanted, vocabulary], with what each of those positions predicts. They are
// capped, if the model caps them. The rows go through the model one at a time.
void compute_logits(LoadedModel& model, std::span<const LogitsRow> rows, std::span<float> logits,
                    const JobCallbacks& callbacks);

}  // namespace burnish
