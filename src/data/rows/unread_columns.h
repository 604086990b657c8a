#pragma once

// Columns that a row's form does not read, and that would change what is learned. Each stops the run with an
// InputError that has the key which settles it. Any other column is metadata.

#include <string>
#include <vector>

#include "data/rows/row_form.h"

namespace burnish {

// Tables spell booleans in many ways. Nothing for any other value.
std::optional<bool> truth_of(const Json& value);
// Whether the row's label says that its answer is bad, and the options leave such rows out.
bool is_skipped_as_bad(const Columns& columns, const RowForm& form, const DataOptions& options,
                       std::vector<std::string>& remarks);

// The column with what a prompt asks about, if there is one.
std::string find_context(const Columns& columns);
std::string find_reasoning(const Columns& columns);
std::string find_chosen(const Columns& columns);
std::string find_rejected(const Columns& columns);

// A better and a worse answer, of which no key has picked one.
void refuse_preferences(const Columns& columns, const DataOptions& options);

// For a row to be trained on or answered: what the prompt would lack. What TRL or a key has settled is only
// added to `remarks`.
void check_unread_inputs(const Columns& columns, const RowForm& form, const DataOptions& options,
                         std::vector<std::string>& remarks);

// For a row to be trained on: other answers, and labels. Returns false if its label says to leave it out.
bool check_unread_answers(const Columns& columns, const RowForm& form, const DataOptions& options,
                          std::vector<std::string>& remarks);

}  // namespace burnish
