#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "text/chat_template.h"

namespace burnish {

// How the model was trained to read conversations, and to end its turns.
struct ChatFormat {
  fs::path folder;  // of tokenizer.json
  const Tokenizer& tokenizer;
  const ChatTemplate& chat_template;
  std::vector<TokenId> stop_tokens;  // the template's own first
  bool is_for_chat = true;           // or else it has no template, and continues text

  // The prompt for `turns`, which alternate from the user's on. Nothing if the template refuses them.
  std::optional<std::string> prompt(const std::optional<std::string>& system,
                                    std::span<const std::string> turns) const;
  // A short conversation's prompt, or a plain text if the template takes none.
  std::string sample_prompt() const;

  // llama.cpp and Ollama have a tokenizer for it alone, and Ollama has its own way to write the prompts.
  bool has_gemma4_vocabulary() const { return tokenizer.find("<|turn>") && tokenizer.find("<0x00>"); }

  // Whether a server should put the BOS before a text: the tokenizer would, and so does the template.
  // Training adds none to a conversation.
  bool starts_with_bos() const;
};

}  // namespace burnish
