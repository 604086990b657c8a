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
    TemplateFamily{"chatml qwen25 qwen25coder qwen3 qwen3instruct qwen35 qwen36 lfm2 lfm25 smollm3 olmo3 ",
                   "<|im_start|>{}\n", "<|im_end|>", "\n"},
    TemplateFamily{"gemma gemma2 gemma3 gemma3n ", "<start_of_turn>{}\n", "<end_of_turn>", "\n", "model",
                   false},
    TemplateFamily{"gemma4 gemma4thinking ", "<|turn>{}\n", "<turn|>", "\n", "model"},
    TemplateFamily{"granite granite4 ", "<|start_of_role|>{}<|end_of_role|>", "<|end_of_text|>", "\n"},
    TemplateFamily{"llama3 llama31 llama32 llama33 ", "<|start_header_id|>{}<|end_header_id|>\n\n",
                   "<|eot_id|>"},
    TemplateFamily{"phi3 phi35 ", "<|{}|>\n", "<|end|>", "\n"},
    TemplateFamily{"phi4 ", "<|im_start|>{}<|im_sep|>", "<|im_end|>"},
    TemplateFamily{"phi4mini ", "<|{}|>", "<|end|>"},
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

// Gemma 4 is asked to think in the system turn, and sees only the reasoning of the turn that it is writing.
constexpr std::string_view kGemma4Jinja = R"({{- bos_token }}
{%- set has_system = messages[0].role == 'system' %}
{%- if has_system or enable_thinking %}
    {{- '<|turn>system\n' ~ ('<|think|>\n' if enable_thinking else '') }}
    {{- (messages[0].content | trim if has_system else '') ~ '<turn|>\n' }}
{%- endif %}
{%- for message in (messages[1:] if has_system else messages) %}
    {{- '<|turn>' ~ ('model' if message.role == 'assistant' else message.role) ~ '\n' }}
    {%- if loop.last and message.reasoning_content %}
        {{- '<|channel>thought\n' ~ message.reasoning_content ~ '\n<channel|>' }}
    {%- endif %}
    {{- message.content.split('<channel|>')[-1] | trim if message.role == 'assistant' else message.content | trim }}
    {{- '<turn|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|turn>model\n' }}{% endif %}
)";

// Its larger models are also told when not to think.
constexpr std::string_view kGemma4ThinkingJinja =
    "{%- if add_generation_prompt and not enable_thinking %}{{ '<|channel>thought\\n<channel|>' }}{% endif "
    "%}\n";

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
  std::string plain = plain_name(name);
  if (plain == "phi4" && !tokenizer.find("<|im_sep|>") && tokenizer.find("<|end|>")) plain = "phi4mini";
  for (const TemplateFamily& family : kTemplateFamilies) {
    if (!has_text(fmt::format(" {}", family.names), fmt::format(" {} ", plain))) continue;
    if (has_text(own, family.end) && has_text(own, "<|im_sep|>") == has_text(family.header, "<|im_sep|>"))
      return own;
    if (!plain.starts_with("gemma4") || !tokenizer.find(family.end))
      return family_template(family, tokenizer, log);
    return fmt::format("{}{}", kGemma4Jinja, plain.ends_with("thinking") ? kGemma4ThinkingJinja : "");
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
