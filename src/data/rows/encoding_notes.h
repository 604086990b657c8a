#pragma once

// What is noted of a row while it is encoded, whatever it is taken for: its form, remarks and keys.

#include <functional>

#include "data/example.h"
#include "data/rows/row_shaper.h"

namespace burnish {

// `others` says what becomes of the columns that the form does not read.
RowExamples start_reading(const ShapedRow& shaped, std::string_view others);
void take_notes(RenderedChat& rendered, RowExamples& encoded);

bool has_empty_message(const Chat& chat, std::string_view role);
bool is_trls_exchange(const RowForm& form, const DataOptions& options);

// A row of ids may bring the keys of the text that it was made from, as those of the Python package do.
std::vector<uint64_t> given_prompt_keys(const Json& row);
// A question's prompt is all of its ids. A row with no text is known by its ids alone.
void key_tokens(RowExamples& encoded);

// Gives the examples their row's keys, and an error its place.
RowExamples with_keys_and_place(const Json& row, const DataOptions& options, std::string_view where,
                                const std::function<RowExamples()>& encode);

}  // namespace burnish
