#pragma once

#include <set>

#include "loading/loaded_model.h"

namespace burnish {

// A base model often has chat tokens that its training never met. Their rows of the embedding and the head
// are then zero, or all alike; LoRA leaves both matrices alone, so the model cannot learn to tell them apart,
// and ends its turns with junk. This warns of such added tokens among those that a run will `read` or
// `write`. The model must be loaded.
void warn_of_untrained_tokens(LoadedModel& model, const std::set<TokenId>& read,
                              const std::set<TokenId>& written, const Log& log);

}  // namespace burnish
