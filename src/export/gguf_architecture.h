#pragma once

// A ModelSpec in llama.cpp's terms. llama.cpp has a fixed graph for each architecture, so some of a spec goes
// into keys, some is folded into weights, and what neither can carry is refused by name.

#include "base/log.h"
#include "formats/gguf.h"
#include "model/spec.h"

namespace burnish {

// Throws an InputError if the family's graph would compute something else than `spec`.
void check_architecture(const ModelSpec& spec, bool has_own_head);

// Adds the keys of the model's shape, and RoPE's tensors if it needs any.
void describe_architecture(const ModelSpec& spec, GgufFile& file, const Log& log);

// What queries must be multiplied by, for llama.cpp's scale of the scores to act as the model's.
float query_factor(const ModelSpec& spec, size_t layer);

}  // namespace burnish
