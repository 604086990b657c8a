#pragma once

#include <set>

#include "loading/model_files.h"

namespace burnish {

struct NewTokens {
  std::vector<std::string> texts;  // none of which the tokenizer has
  std::set<std::string> special;
  std::optional<std::string> eos;
};

// Fills a folder with the text's files, changed to have those tokens too.
void write_with_tokens(const TextFiles& text, const NewTokens& added, const fs::path& folder);

// The text files with those of the source's new tokens that they lack, in a folder of their own. A token that
// the chat template writes is special, so that it stays text in a message; any other is an ordinary word. One
// that ends the model's turn becomes the EOS, for the programs that stop only there.
TextFiles with_new_tokens(TextFiles text, const ModelSource& source, const Log& log);

}  // namespace burnish
