#pragma once

#include <set>

#include "loading/loaded_model.h"

namespace burnish {

// A base model often has chat tokens that its training never met. Their rows of the embedding and the head
// are then zero, or all alike. With LoRA on the projections alone, the model cannot learn to tell them apart,
// and ends its turns with junk. This finds such added tokens among those that a run will `read` or `write`.
// It has the adapter train their rows, or else it warns. The weights must be open.
void train_untrained_tokens(LoadedModel& model, const std::set<TokenId>& read,
                            const std::set<TokenId>& written, const Log& log);

}  // namespace burnish
