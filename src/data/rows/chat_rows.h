#pragma once

#include <string_view>

#include "data/rows/row_form.h"
#include "image/picture.h"
#include "text/chat.h"

namespace burnish {

struct RowChat {
  Chat chat;
  Json tools;              // the row's, even where its system message lists them and `chat` has none
  bool has_marks = false;  // whether the row says which of its turns, or which parts of them, are trained
  Pictures pictures;
};

// The conversation in a row whose form is a conversation or an exchange. The answers in an exchange's prompt
// are only context.
RowChat read_chat(const Json& row, const RowForm& form, const DataOptions& options,
                  std::string_view template_source);

// Checks variables for a chat template, and returns those that are not null.
Json checked_template_variables(const Json& value, std::string_view place);

}  // namespace burnish
