#pragma once

#include <filesystem>

#include "text/tokenizer/bpe.h"
#include "text/tokenizer/field.h"

namespace burnish::tokenizing {

struct TokenizerFile {
  Field root;  // all but the model's vocabulary and merges
  Bpe model;
};

// Reads tokenizer.json as a stream. As a tree, Gemma's would take hundreds of megabytes. A
// `pretokenize_regex` in the tokenizer_config.json beside it replaces the pattern that splits words.
TokenizerFile read_tokenizer_file(const std::filesystem::path& path);

}  // namespace burnish::tokenizing
