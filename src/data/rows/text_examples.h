#pragma once

// Text that goes through no chat template. Special tokens that it spells out are those tokens.

#include <string>
#include <string_view>

#include "base/json.h"
#include "data/example.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace burnish {

class TextEncoder {
 public:
  // By default a text gets the BOS that the tokenizer puts before any, or the template before a conversation,
  // unless it has that already.
  TextEncoder(const Tokenizer& tokenizer, const ChatTemplate& chat_template, const DataOptions& options)
      : tokenizer_(tokenizer),
        chat_template_(chat_template),
        adds_bos_(options.adds_special_tokens),
        is_as_trl_(options.rules == RowRules::kTrl) {}

  // To be continued, so it has no EOS and no labels.
  Example prompt(const std::string& text) const;
  // Trained whole, with an EOS unless it ends with one.
  Example document(const std::string& text) const;
  // The completion follows the very tokens of the prompt. It gets an EOS unless it ends with one, or with
  // another of `stop_tokens`.
  Example completion(const std::string& prompt_text, std::string completion_text,
                     std::span<const TokenId> stop_tokens) const;
  // Axolotl's [{"label": true, "text": "..."}, ...], to which nothing is added.
  Example segments(const Json& list, std::string_view place) const;

 private:
  bool lacks_eos(std::string_view text, std::span<const TokenId> stop_tokens = {}) const;

  const Tokenizer& tokenizer_;
  const ChatTemplate& chat_template_;
  bool adds_bos_;
  bool is_as_trl_;  // to which only the EOS itself ends a text, with no white space after it
};

// The tokens of text that goes on from other tokens. It gets no space before its first word, which some
// tokenizers put before any text. The spans count from the text's start.
Encoding encode_continuation(const Tokenizer& tokenizer, std::string_view text,
                             std::span<const size_t> guards = {});

}  // namespace burnish
