#pragma once

#include <vector>

#include "data/example.h"
#include "data/rows/row_form.h"

namespace burnish {

// A row of ids, with all that TRL and Axolotl write beside them: labels or masks, padding, which is taken
// out, and the bounds of packed sequences, each of which is an example. The examples have no text.
std::vector<Example> examples_of_ids(const Json& row, const RowForm& form, int64_t vocabulary_size);

// The row's prompt_ids, and then the ids in the column `answer`, which are trained.
Example example_of_answer_ids(const Json& row, std::string_view answer, int64_t vocabulary_size);

}  // namespace burnish
