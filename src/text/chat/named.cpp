#include "text/chat/named.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/strings.h"

namespace burnish {
namespace {

struct TemplateFamily {
  std::string_view names;   // with a space after each
  std::string_view header;  // {} is the role
  std::string_view end;
  std::string_view gap;  // after the end
  std::string_view assistant = "assistant";
  bool has_system_turn = true;

  std::string header_of(std::string_view role) const { return fmt::format(fmt::runtime(header), role); }
};

constexpr std::array kTemplateFamilies = {
    TemplateFamily{"chatml qwen25 qwen3 qwen3instruct ", "<|im_start|>{}\n", "<|im_end|>", "\n"},
    TemplateFamily{"gemma gemma2 gemma3 ", "<start_of_turn>{}\n", "<end_of_turn>", "\n", "model", false},
    TemplateFamily{"llama3 llama31 llama32 llama33 ", "<|start_header_id|>{}<|end_header_id|>\n\n",
                   "<|eot_id|>"},
    TemplateFamily{"phi3 phi35 ", "<|{}|>\n", "<|end|>", "\n"},
    TemplateFamily{"phi4 ", "<|im_start|>{}<|im_sep|>", "<|im_end|>"},
};

// It uses no token but the EOS, because a base model's other special tokens may never have been trained.
constexpr std::string_view kPlainJinja = R"({%- for message in messages %}
    {{- '### ' + message.role | capitalize + ':\n' + message.content }}
    {%- if message.role == 'assistant' %}{{ eos_token }}{% endif %}
    {{- '\n\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '### Assistant:\n' }}{% endif %}
)";

// Gemma and Mistral have no system turn, so that message opens the first of the user's.
constexpr std::string_view kFoldSystemJinja =
    R"({%- set system = messages[0].content ~ '\n\n' if messages[0].role == 'system' else '' %}
{%- set messages = messages[1:] if system else messages %}
)";

constexpr std::string_view kMistralJinja = R"({%- for message in messages %}
    {%- set content = (system if loop.first else '') ~ message.content %}
    {{- ' ' ~ content ~ eos_token if message.role == 'assistant' else '[INST] ' ~ content ~ '[/INST]' }}
{%- endfor %}
)";

std::string plain_name(std::string_view name) {
  std::string plain = ascii_lower(name);
  std::erase_if(plain, [](char c) { return c == '-' || c == '_' || c == '.'; });
  return plain;
}

// A model expects the BOS that its tokenizer puts before any text, whatever the family.
std::string_view bos_jinja(const Tokenizer& tokenizer) {
  const std::vector<TokenId> ids = tokenizer.encode("a", true).ids;
  return !ids.empty() && ids.front() == tokenizer.bos() ? "{{- bos_token }}\n" : "";
}

bool has_text(std::string_view source, std::string_view text) {
  return source.find(text) != std::string::npos;
}

std::string family_template(const TemplateFamily& family, const Tokenizer& tokenizer, const Log& log) {
  std::string end(family.end);
  if (!tokenizer.find(end)) {
    log.warn("the vocabulary has no {}, so turns end with the EOS, and their headers are plain text", end);
    if (tokenizer.eos()) end = tokenizer.token(*tokenizer.eos());
  }
  const size_t role = family.header.find("{}");
  return fmt::format(
      "{}{}{{%- for message in messages %}}\n"
      "    {{{{- {} ~ ('{}' if message.role == 'assistant' else message.role) ~ {} }}}}\n"
      "    {{{{- {} ~ {} }}}}\n"
      "{{%- endfor %}}\n"
      "{{%- if add_generation_prompt %}}{{{{ {} }}}}{{% endif %}}",
      family.has_system_turn ? "" : kFoldSystemJinja, bos_jinja(tokenizer),
      dump_json(family.header.substr(0, role)), family.assistant, dump_json(family.header.substr(role + 2)),
      family.has_system_turn ? "message.content" : "(system if loop.first else '') ~ message.content | trim",
      dump_json(end.append(family.gap)), dump_json(family.header_of(family.assistant)));
}

}  // namespace

std::string plain_template(const Tokenizer& tokenizer) {
  return fmt::format("{}{}", bos_jinja(tokenizer), kPlainJinja);
}

bool is_template_name(std::string_view name) {
  return std::ranges::count(template_names(), plain_name(name)) > 0;
}

std::vector<std::string> template_names() {
  std::vector<std::string> all;
  for (const TemplateFamily& family : kTemplateFamilies) {
    std::ranges::move(split_at(trim(family.names), " "), std::back_inserter(all));
  }
  all.insert(all.end(), {"mistral", "plain"});
  return all;
}

std::string named_template(std::string_view name, const std::string& own, const Tokenizer& tokenizer,
                           const Log& log) {
  const std::string plain = plain_name(name);
  for (const TemplateFamily& family : kTemplateFamilies) {
    if (!has_text(fmt::format(" {}", family.names), fmt::format(" {} ", plain))) continue;
    const bool is_own_family =
        has_text(own, family.end) && has_text(own, "<|im_sep|>") == has_text(family.header, "<|im_sep|>");
    return is_own_family ? own : family_template(family, tokenizer, log);
  }
  if (plain != "mistral") return plain_template(tokenizer);
  return has_text(own, "[INST]")
             ? own
             : fmt::format("{}{}{}", kFoldSystemJinja, bos_jinja(tokenizer), kMistralJinja);
}

bool is_in_named_format(std::string_view text) {
  for (const std::string_view bos : {"<s>", "<bos>", "<|begin_of_text|>"}) {
    if (text.starts_with(bos)) text = trim_start(text.substr(bos.size()));
  }
  if (text.starts_with("[INST]")) return has_text(text, "[/INST]");
  return text.starts_with('<') && std::ranges::any_of(kTemplateFamilies, [&](const TemplateFamily& family) {
           return (text.starts_with(family.header_of("user")) ||
                   text.starts_with(family.header_of("system"))) &&
                  has_text(text, trim(family.header_of(family.assistant)));
         });
}

}  // namespace burnish
