#pragma once

// PEFT's ways to name what is trained besides the projections' LoRA. A fault is thrown as an InputError that
// starts with `key`.

#include "base/json.h"
#include "model/adapter/adapter_spec.h"

namespace burnish {

// Sets `saved_names` and `whole`, from modules_to_save. `keeps_tie` must be set already.
void save_modules(const ModelSpec& model, const std::vector<std::string>& names, std::string_view key,
                  AdapterSpec& adapter);

// Each table's rows, from trainable_token_indices. All must be below `vocabulary`.
std::array<std::vector<TokenId>, 2> read_token_indices(const Json& indices, int64_t vocabulary,
                                                       std::string_view key);
// The inverse; null if there are none.
Json token_indices_of(const ModelSpec& model, const AdapterSpec& adapter);

// Which of list_tables a module's name or path is, if either.
std::optional<size_t> table_named(std::string_view name);

}  // namespace burnish
