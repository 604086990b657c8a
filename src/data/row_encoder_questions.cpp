// RowEncoder's part for rows that the model is to answer.

#include "base/error.h"
#include "data/row_encoder.h"
#include "data/rows/chat_examples.h"
#include "data/rows/encoding_notes.h"
#include "data/rows/text_examples.h"
#include "data/rows/token_rows.h"
#include "data/rows/tool_rows.h"
#include "data/rows/unread_columns.h"
#include "text/chat/image_parts.h"

namespace burnish {

RowExamples RowEncoder::encode_question(const Json& row, std::string_view where,
                                        const std::optional<fs::path>& folder) const {
  return with_images(row, where, folder, &RowEncoder::ask);
}

RowExamples RowEncoder::ask(const Json& row) const {
  const ShapedRow shaped = shaper_.for_answering(row);
  RowExamples encoded = start_reading(shaped, "not in the prompt");
  if (is_skipped_as_bad(Columns(row, options_.ignored_columns), shaped.form, options_, encoded.remarks))
    return encoded;
  require_memory(shaped);
  options_.asks_for_calls ? ask_for_calls(row, encoded) : encode_unanswered(shaped, encoded);
  if (!encoded.examples.empty() && encoded.examples.front().ids.empty())
    throw InputError("{}: the prompt has no tokens. Fill it in, or remove the row",
                     column_place(shaped.form.main));
  finish_examples(encoded);
  return encoded;
}

// A cut would go through the template, so a prompt that leaves no room for an answer is left out.
RowExamples RowEncoder::encode_to_be_answered(const Json& row) const {
  RowExamples encoded = ask(row);
  if (encoded.examples.empty()) return encoded;
  Example& example = encoded.examples.front();
  example.full_length = std::ssize(example.ids);
  if (example.full_length < options_.max_length) {
    example.mark = Mark::kUnanswered;
  } else {
    example.ids.resize(options_.max_length - 1);
    example.images.clear();
  }
  example.labels.assign(example.ids.size(), kIgnoredLabel);
  return encoded;
}

void RowEncoder::encode_unanswered(const ShapedRow& shaped, RowExamples& encoded) const {
  const Json& row = shaped.row();
  const RowForm& form = shaped.form;
  if (form.kind == RowForm::Kind::kTokens) {
    const RowForm prompt{.kind = form.kind, .main = form.main, .attention_mask = form.attention_mask};
    const std::vector<TokenId> ids = examples_of_ids(row, prompt, vocabulary_size_).front().ids;
    encoded.prompt_keys = given_prompt_keys(row);
    encoded.pictures = images_.listed(row);
    encoded.examples.push_back({.ids = ids,
                                .question = tokenizer_ != nullptr ? tokenizer_->decode(ids) : "",
                                .tools = row.value("tools", Json()),
                                .variables = row.value("chat_template_kwargs", Json::object())});
    return;
  }
  require_tokenizer();
  if (form.kind == RowForm::Kind::kText || is_taken_as_written(shaped, encoded)) {
    const TextEncoder text(*tokenizer_, *chat_template_, options_);
    Example& example = encoded.examples.emplace_back(text.prompt(bare_text(shaped, row[form.main], encoded)));
    example.question = encoded.pictures.empty() ? example.text : text_field(row, form.main.c_str());
    if (encoded.pictures.empty()) encoded.prompt_keys = {prompt_key(example.text)};
    note_bare_text(example,
                   form.kind == RowForm::Kind::kText ? encoded.needs.documents : encoded.needs.bare_prompts,
                   encoded.needs);
    if (options_.system)
      encoded.remarks.emplace_back("plain text is continued as it is, with no system message");
    return;
  }

  RowChat read = chat_in(row, form, images_);
  encoded.pictures = std::move(read.pictures);
  Json& messages = read.chat.messages;
  encoded.prompt_keys = prompt_keys(messages, read.tools, options_.system);
  if (messages.size() < 2 || role_of(messages.back()) != "assistant")
    return add_prompt(std::move(read.chat), read.tools, encoded);
  const std::string closing(text_field(messages.back(), "content"));
  const Json calls = messages.back().value("tool_calls", Json());
  const bool has_reasoning = messages.back().contains("reasoning_content");
  messages.erase(messages.size() - 1);
  add_prompt(std::move(read.chat), read.tools, encoded);
  Example& example = encoded.examples.back();
  if (is_trls_exchange(form, options_)) {
    std::ranges::copy(encode_continuation(*tokenizer_, closing).ids, std::back_inserter(example.ids));
    example.text += closing;
  } else {
    example.closing_message = closing;
    example.closing_has_reasoning = has_reasoning;
    example.calls = calls;
    encoded.remarks.emplace_back("the last message is the assistant's, so it is left out and answered anew");
  }
}

// Each turn with calls is asked after all that came before it. A row with none asks for its last answer,
// which is right if it makes no call.
void RowEncoder::ask_for_calls(const Json& row, RowExamples& encoded) const {
  require_tokenizer();
  const ShapedRow shaped = shaper_.for_training(row);
  if (shaped.is_left_out) return;
  if (!shaped.form.is_chat())
    throw InputError("{} has no conversation, in which to find tool calls. Give rows of messages and tools",
                     column_place(shaped.form.main));
  encoded.form = describe_form(shaped.form, shaped.row());
  RowChat read = chat_in(shaped.row(), shaped.form, images_);
  encoded.pictures = std::move(read.pictures);
  Json& messages = read.chat.messages;
  encoded.prompt_keys = prompt_keys(messages, read.tools, options_.system);
  std::vector<size_t> turns;
  std::optional<size_t> last_answer;
  for (size_t i = 1; i < messages.size(); ++i) {
    if (!is_trained(messages[i])) continue;
    last_answer = i;
    if (const auto calls = calls_in_json_text(text_field(messages[i], "content"));
        calls && !read.tools.is_null() && !calls_tools(messages[i]))
      messages[i]["tool_calls"] = *calls;
    if (calls_tools(messages[i])) turns.push_back(i);
  }
  if (!last_answer) {
    throw InputError(
        "it has no turn of the assistant, so the right calls are not known. Add that turn, or name its "
        "column as @data.completion_column");
  }
  for (const size_t turn : turns.empty() ? std::vector{*last_answer} : turns) {
    add_prompt({Json(messages.begin(), messages.begin() + static_cast<ptrdiff_t>(turn)), read.chat.tools,
                read.chat.variables, read.chat.now},
               read.tools, encoded);
    encoded.examples.back().closing_message = text_field(messages[turn], "content");
    encoded.examples.back().calls = messages[turn].value("tool_calls", Json::array());
  }
}

void RowEncoder::add_prompt(Chat chat, const Json& tools, RowExamples& encoded) const {
  Example example{.question = replace_image_marks(text_field(chat.messages.back(), "content"),
                                                  [](std::optional<uint64_t> /*key*/) { return ""; }),
                  .tools = tools,
                  .variables = chat.variables};
  if (has_empty_message(chat, "user")) encoded.remarks.emplace_back("a message of the user is empty");
  const Pictures shown = pictures_in(chat.messages, encoded.pictures);
  RenderedChat rendered = chat_template_->render_prompt(std::move(chat));
  expand_pictures(rendered.texts, shown);
  take_notes(rendered, encoded);
  ChatText& prompt = rendered.texts.front();
  example.ids = tokenizer_->encode(prompt.text, false, prompt.guards).ids;
  example.text = std::move(prompt.text);
  encoded.examples.push_back(std::move(example));
}

Example RowEncoder::encode_bare_prompt(const std::string& text, const Json& images) const {
  require_tokenizer();
  std::string written = text;
  RowExamples encoded;
  if (!images.empty()) {
    if (!image_support_.processor) throw InputError("{}", image_support_.why_none);
    const RowImages reader(image_support_, {.max_image_tokens = options_.max_image_tokens});
    encoded.pictures = reader.write_into(*reader.read({{"images", images}}, std::nullopt), written);
  }
  encoded.examples = {TextEncoder(*tokenizer_, *chat_template_, options_).prompt(written)};
  place_pictures(encoded);
  check_vocabulary(encoded.examples);
  return std::move(encoded.examples.front());
}

Example RowEncoder::encode_prompt(const Json& messages, const Json& tools, const Json& variables) const {
  require_tokenizer();
  const RowImages images(image_support_, {.max_image_tokens = options_.max_image_tokens}, true);
  Json row = {{"prompt", messages}, {"tools", tools}, {"chat_template_kwargs", variables}};
  if (std::optional<Json> with_pictures = images.read(row, std::nullopt)) row = std::move(*with_pictures);
  RowChat read = chat_in(row,
                         {.kind = RowForm::Kind::kExchange,
                          .main = "prompt",
                          .tools = tools.is_null() ? "" : "tools",
                          .variables = "chat_template_kwargs"},
                         images);
  RowExamples encoded{.pictures = std::move(read.pictures)};
  add_prompt(std::move(read.chat), read.tools, encoded);
  place_pictures(encoded);
  check_vocabulary(encoded.examples);
  return std::move(encoded.examples.front());
}

}  // namespace burnish
