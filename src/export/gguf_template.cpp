#include "export/gguf_template.h"

#include <optional>

#include "base/error.h"
#include "text/chat/renderer.h"

namespace burnish {
namespace {

std::optional<std::string> prompt_of_question(const std::string& source, const Tokenizer& tokenizer) try {
  const Chat question{Json::array({make_message("user", "Who are you?")})};
  return ChatRenderer(source, "the chat template", tokenizer).render(question, true).text;
} catch (const InputError&) {
  return std::nullopt;
}

}  // namespace

std::string template_for_llama_cpp(const std::string& source, const Tokenizer& tokenizer, const Log& log) {
  const std::optional<std::string> trained = prompt_of_question(source, tokenizer);
  const auto is_changed_by = [&](const char* line) {
    return trained && prompt_of_question(line + source, tokenizer) != trained;
  };
  std::string lines;
  if (is_changed_by("{%- set tools = nothing_given %}"))
    lines += "{%- if not tools %}{%- set tools = none %}{%- endif %}\n";
  // A template cannot tell the server's default from a request, so a request needs a variable of its own.
  if (is_changed_by("{%- set enable_thinking = true %}")) {
    lines += "{%- set enable_thinking = force_thinking | default(false) %}\n";
    log.info(
        "llama.cpp turns thinking on by itself, so the GGUF's template holds it off, as it is in training. "
        "The "
        "template's variable force_thinking turns it on");
  }
  return lines.empty() ? source
                       : "{#- Burnish: the variables as Transformers gives them. #}\n" + lines + source;
}

}  // namespace burnish
