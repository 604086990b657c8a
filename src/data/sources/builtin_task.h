#pragma once

// Small generated tasks, the same on every machine. Each has 400 distinct rows.
//   builtin            a table booking in free text, to strict JSON
//   builtin_pairs      the same booking, with that JSON as the chosen answer and prose as the rejected one
//   builtin_marked     one of those two answers, marked as good or bad
//   builtin_products   a product of two numbers, and a tool that multiplies
//   builtin_questions  a sentence and a question about it, to one word
//   builtin_sums       a word problem and its working, in GSM8K's form

#include <string_view>

#include "formats/rows.h"

namespace burnish {

// The column that tells a task's problems apart, where its prompts differ in more than that; or null.
const char* builtin_problem_column(std::string_view dataset);

// Whether this value of data.dataset selects one.
bool is_builtin_task(std::string_view dataset);
std::unique_ptr<RowReader> open_builtin_task(std::string_view dataset);

}  // namespace burnish
