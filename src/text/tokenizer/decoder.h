#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/steps.h"

namespace burnish::tokenizing {

// A chain of decoders, flattened. The members act in this order.
struct DecoderRules {
  enum class Bytes : uint8_t { kNone, kByteLevel, kFallback };

  std::string separator;               // between tokens
  std::string dropped_in_first_token;  // the mark that stands for a space elsewhere
  std::vector<ReplaceStep> replacements;
  Bytes bytes = Bytes::kNone;
  std::string stripped;  // a character to remove from the start of the text, `strip_count` times at most
  int64_t strip_count = 0;
};

// Of a token that is not the first.
std::string bytes_of_spelling(std::string_view spelling, const DecoderRules& rules);

// Turns spellings into text, holding back only what a later token could change.
class Decoder {
 public:
  explicit Decoder(const DecoderRules& rules) : rules_(rules), strips_left_(rules.strip_count) {}

  std::string push(std::string_view spelling);
  std::string finish();

 private:
  std::string flush_bytes();
  std::string strip_start(std::string text);

  const DecoderRules& rules_;
  std::string held_bytes_;
  int64_t strips_left_;
  bool first_ = true;
};

}  // namespace burnish::tokenizing
