#include "export/chat_format.h"

#include "base/error.h"

namespace burnish {

std::optional<std::string> ChatFormat::prompt(const std::optional<std::string>& system,
                                              std::span<const std::string> turns) const try {
  Chat chat;
  if (system) chat.messages.push_back(make_message("system", *system));
  for (size_t turn = 0; turn < turns.size(); ++turn)
    chat.messages.push_back(make_message(turn % 2 == 0 ? "user" : "assistant", turns[turn]));
  return chat_template.render_prompt(std::move(chat)).texts.front().text;
} catch (const InputError&) {
  return std::nullopt;
}

std::string ChatFormat::sample_prompt() const {
  const std::vector<std::string> turns = {"Who are you?", "A model.", "Thank you."};
  if (std::optional<std::string> text = prompt(std::nullopt, turns)) return *text;
  if (std::optional<std::string> text = prompt("Be brief.", turns)) return *text;
  return tokenizer.decode(tokenizer.encode(turns.front(), true).ids);
}

bool ChatFormat::starts_with_bos() const {
  if (is_for_chat && has_gemma4_vocabulary()) return false;  // Ollama writes it, and would then add a second
  const std::vector<TokenId> ids = tokenizer.encode("a", true).ids;
  return !ids.empty() && ids.front() == tokenizer.bos() &&
         (!is_for_chat || sample_prompt().starts_with(tokenizer.token(ids.front())));
}

}  // namespace burnish
