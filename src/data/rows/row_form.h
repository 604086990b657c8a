#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "data/options.h"
#include "data/rows/columns.h"

namespace burnish {

// Which of a row's columns are read, and as what. The names are as the row spells them; an empty one stands
// for a column that the row lacks.
struct RowForm {
  enum class Kind { kTokens, kText, kSegments, kConversation, kExchange };

  Kind kind;
  std::string name;        // "Alpaca"
  std::string main;        // the ids, the text, its segments, the messages or the prompt
  std::string completion;  // of an exchange

  // Beside a conversation or an exchange.
  std::string system;
  std::string history;
  std::vector<std::string> inputs;  // that follow the prompt: Alpaca's input, a context
  std::string reasoning;            // of the completion
  std::string tools;
  std::string documents;
  std::string variables;  // of the chat template

  // Beside ids.
  std::string labels;
  std::string attention_mask;
  std::vector<std::string> loss_masks;
  std::string boundaries;  // of packed sequences: their lengths, or the tokens' positions

  std::string images;               // beside any form
  bool history_is_context = false;  // so that only the answer to the last question is trained

  bool is_chat() const { return kind == Kind::kConversation || kind == Kind::kExchange; }
  std::vector<std::string> used_columns() const;
};

class UnknownForm : public InputError {
 public:
  using InputError::InputError;
};

// A row that fits several forms is an InputError, and one that fits none an UnknownForm. Both list its
// columns and the keys that settle it.
RowForm recognize_form(const Columns& columns, const DataOptions& options);

// The same for a row to be answered, which needs no completion: an exchange's is left empty.
RowForm recognize_prompt_form(const Columns& columns, const DataOptions& options);

// "Alpaca (columns instruction, input, output; not used: id)"
std::string describe_form(const RowForm& form, const Json& row, std::string_view others = "not used");

// Whether these are messages, of which the last is the user's.
bool ends_with_question(const Json& messages);

// Whether some form has a column of this name, and whether as its answer.
bool is_usual_column(std::string_view name);
bool is_usual_completion(std::string_view name);

// For finding the header of a table that is read with these options.
HeaderHint header_hint(const DataOptions& options);

}  // namespace burnish
