#pragma once

#include <string>

#include "base/log.h"
#include "text/tokenizer.h"

namespace burnish {

// llama.cpp gives a chat template other variables than Transformers does. Where that would change its
// prompts, this puts a line before `source` that undoes the difference.
std::string template_for_llama_cpp(const std::string& source, const Tokenizer& tokenizer, const Log& log);

}  // namespace burnish
