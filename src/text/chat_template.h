#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "text/chat.h"
#include "text/chat/channels.h"
#include "text/chat/reasoning.h"
#include "text/tokenizer.h"

namespace burnish {

// A model's way of writing a conversation. It is immutable and cheap to copy, and does not refer to the
// tokenizer once it is made.
class ChatTemplate {
 public:
  // `choice` is model.chat_template: a file or a name. Without it, the model's own, or else a plain one.
  static ChatTemplate load(const std::filesystem::path& tokenizer_folder,
                           const std::optional<std::filesystem::path>& choice, const Tokenizer& tokenizer,
                           const Log& log);

  // `name` stands for the template in messages. Conversations with tools use `tool_use_source` if given.
  ChatTemplate(std::string source, const std::string& name, const Tokenizer& tokenizer, const Log& log,
               std::optional<std::string> tool_use_source = std::nullopt);

  // What Transformers saves as chat_template.jinja, and as additional_chat_templates/tool_use.jinja.
  const std::string& source() const;
  std::optional<std::string> tool_use_source() const;

  // The template to save with an adapter: it meets `needs` by itself, and has `variables` and `system` as
  // its defaults.
  ChatTemplate as_trained(const TemplateNeeds& needs, Json variables,
                          const std::optional<std::string>& system, const Tokenizer& tokenizer) const;

  // One that writes `marker` for an image's part. If this one does not, it is given `part` as text.
  ChatTemplate showing_images(std::string_view marker, std::string_view part,
                              const Tokenizer& tokenizer) const;
  // Without the system message that as_trained() gave it.
  ChatTemplate with_no_default_system(const Tokenizer& tokenizer) const;
  bool has_trained_defaults() const;
  // Whether it only stands in for a template that the model lacks.
  bool is_fallback() const;

  // Exactly the text of Transformers' apply_chat_template.
  std::string render(const Chat& chat, bool add_generation_prompt) const;

  // The one text that the assistant goes on from. Like render_for_training(), it shows the tool use that the
  // template would skip, and keeps special tokens in messages as text.
  RenderedChat render_prompt(Chat chat) const;

  // Each trained turn, whole and with a stop token, after the prompt that render_prompt() gives it. Turns
  // that lie beyond `max_tokens` may be passed over.
  RenderedChat render_for_training(Chat chat, const Tokenizer& tokenizer,
                                   int64_t max_tokens = INT64_MAX) const;

  // What the model is shown between a turn of calls and its next: from the stop token that ends the first,
  // through the results, to the next prompt. `exchange` is that turn and the results, and has the tools.
  ChatText render_results(Chat exchange) const;

  // Whether it can tell the assistant's turns from the rest at all.
  bool finds_turns() const;
  // Whether `text` is a conversation that this template has written already.
  bool has_written(std::string_view text) const;
  // Whether it has written `text`, which has since lost the BOS that it begins every conversation with.
  bool has_lost_bos(std::string_view text) const;

  // A generated answer as a message of the assistant: its `content`, and any `reasoning_content` and
  // `tool_calls`. `answer` has its special tokens spelled out. `tools` may be null.
  // The reasoning is also in `thinking`, if that is where the template looks for it.
  Json parse_answer(std::string_view answer, const Json& tools) const;
  // Where the answer proper begins in `text`, after any reasoning in tags; at its end, if it was cut off in
  // the reasoning.
  size_t start_of_answer(std::string_view text) const;
  // Whether `prompt`, or its end, leaves the model inside the tags of its reasoning.
  bool opens_reasoning(std::string_view prompt) const;
  bool knows_reasoning() const;
  const ReasoningTags& reasoning_tags() const;
  // Texts, one of which begins any turn's calls.
  std::vector<std::string> starts_of_calls(const Json& tools) const;

  // What the model is trained to write between `prompt` and an answer that has no reasoning, such as an empty
  // pair of tags or a channel's header.
  std::string opening_of_answer(std::string_view prompt) const;
  // The same before the arguments of a call to `function`. Nothing unless the template writes those as JSON.
  std::optional<std::string> opening_of_call(std::string_view prompt, const Json& tools,
                                             const std::string& function) const;

  // Null unless it writes a turn as messages in channels. It lives as long as any copy of the template.
  const Channels* channels() const;

  // The tokens that end the assistant's turn in this template, and the tokenizer's EOS.
  std::vector<TokenId> end_of_turn_tokens(const Tokenizer& tokenizer) const;
  // The added tokens that mark reasoning and calls in an answer, which makes no sense without them.
  std::vector<TokenId> markup_tokens(const Tokenizer& tokenizer) const;

 private:
  struct Variants;

  std::shared_ptr<const Variants> variants_;
};

}  // namespace burnish
