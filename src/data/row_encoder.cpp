#include "data/row_encoder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "data/rows/chat_examples.h"
#include "data/rows/encoding_notes.h"
#include "data/rows/text_examples.h"
#include "data/rows/token_rows.h"
#include "data/rows/truncation.h"
#include "hub/digest.h"
#include "text/chat/days.h"
#include "text/chat/named.h"

namespace burnish {
namespace {

// ms-swift writes a document for pre-training as one message of the assistant.
const Json* text_of_document(const Json& row, const RowForm& form) {
  const Json& value = row[form.main];
  if (form.kind == RowForm::Kind::kText) return &value;
  const bool is_lone_answer = form.kind == RowForm::Kind::kConversation && form.used_columns().size() == 1 &&
                              value.is_array() && value.size() == 1 && value[0].size() == 2 &&
                              role_of(value[0]) == "assistant" && !text_field(value[0], "content").empty();
  return is_lone_answer ? &value[0]["content"] : nullptr;
}

// By TRL's rules a conversation is trained whole, and an exchange from its prompt on. Marks overrule both.
ChatTargets targets_of(const RowForm& form, const RowChat& read, const DataOptions& options) {
  if (read.has_marks || options.train_on == TrainOn::kResponses) return ChatTargets::kResponses;
  if (options.train_on == TrainOn::kAll ||
      (options.rules == RowRules::kTrl && form.kind == RowForm::Kind::kConversation))
    return ChatTargets::kAll;
  return is_trls_exchange(form, options) ? ChatTargets::kCompletion : ChatTargets::kResponses;
}

// Scripts for other trainers end each completion with the EOS by hand. The template writes its own.
void drop_appended_stop(Json& answer, const Tokenizer& tokenizer, const ChatTemplate& chat_template) {
  const std::string_view text = trim_end(text_field(answer, "content"));
  if (!text.ends_with('>')) return;
  for (const TokenId stop : chat_template.end_of_turn_tokens(tokenizer)) {
    if (!text.ends_with(tokenizer.token(stop))) continue;
    answer["content"] = std::string(text.substr(0, text.size() - tokenizer.token(stop).size()));
    return;
  }
}

// Answers that were saved as the model wrote them would else be trained as text inside the answer's channel.
void read_written_channels(Json& messages, const ChatTemplate& chat_template) {
  const Channels* channels = chat_template.channels();
  for (Json& message : messages) {
    if (channels == nullptr || role_of(message) != "assistant" ||
        !channels->begins_turn(text_field(message, "content")))
      continue;
    message.update(chat_template.parse_answer(text_field(message, "content"), nullptr));
  }
}

DataOptions with_image_support(DataOptions options, const ImageSupport& images) {
  options.why_no_images = images.processor ? std::nullopt : std::optional(images.why_none);
  return options;
}

}  // namespace

RowEncoder::RowEncoder(const Tokenizer& tokenizer, ChatTemplate chat_template, int64_t vocabulary_size,
                       DataOptions options, std::vector<fs::path> tokenizer_files, ImageSupport images)
    : RowEncoder(vocabulary_size, with_image_support(std::move(options), images)) {
  tokenizer_files_ = std::move(tokenizer_files);
  image_support_ = std::move(images);
  images_ = {image_support_, options_};
  tokenizer_ = &tokenizer;
  chat_template_ = std::move(chat_template);
}

RowEncoder::RowEncoder(int64_t vocabulary_size, DataOptions options)
    : vocabulary_size_(vocabulary_size),
      options_(std::move(options)),
      shaper_(options_),
      pair_shaper_(options_),
      mark_shaper_(options_) {
  if (options_.day) now_ = noon_of(*options_.day);
}

std::optional<std::string> RowEncoder::describe_model() const {
  Json facts = Json::array({vocabulary_size_, image_support_.processor.has_value()});
  if (tokenizer_ == nullptr) return dump_json(facts);
  if (tokenizer_files_.empty()) return std::nullopt;
  for (const fs::path& file : tokenizer_files_) facts.push_back(sha256_of_file(file, {}));
  facts.push_back(tokenizer_->special_tokens());
  facts.push_back(chat_template_->source());
  facts.push_back(chat_template_->tool_use_source().value_or(""));
  return dump_json(facts);
}

RowExamples RowEncoder::encode(const Json& row, std::string_view where,
                               const std::optional<fs::path>& folder) const {
  return with_images(row, where, folder, &RowEncoder::encode_for_its_use);
}

RowExamples RowEncoder::with_images(const Json& row, std::string_view where,
                                    const std::optional<fs::path>& folder,
                                    RowExamples (RowEncoder::*encode_row)(const Json&) const) const {
  std::optional<Json> read;
  try {
    read = images_.read(row, folder);
  } catch (const InputError& error) {
    throw InputError(error.at(where));
  }
  const Json& values = read ? *read : row;
  return with_keys_and_place(values, options_, where, [&] { return (this->*encode_row)(values); });
}

void RowEncoder::finish_examples(RowExamples& encoded) const {
  place_pictures(encoded);
  key_tokens(encoded);
  check_vocabulary(encoded.examples);
}

// The keys are then left to its tokens, which tell its images apart.
std::string RowEncoder::bare_text(const ShapedRow& shaped, const Json& text, RowExamples& encoded) const {
  std::string written = text_in(text, column_place(shaped.form.main));
  encoded.pictures = images_.write_into(shaped.row(), written);
  if (encoded.pictures.empty()) encoded.prompt_keys = {prompt_key(written)};
  return written;
}

RowExamples RowEncoder::encode_for_its_use(const Json& row) const {
  if (pair_shaper_.takes(row)) return encode_pair(row);
  if (const std::optional<MarkedRow> marked = mark_shaper_.shape(row)) return encode_marked(row, *marked);
  if (shaper_.is_prompt(row)) return encode_to_be_answered(row);
  const ShapedRow shaped = shaper_.for_training(row);
  RowExamples encoded = start_reading(shaped, "not used");
  if (shaped.is_left_out) return encoded;
  require_memory(shaped);
  encode_whole(shaped, encoded);
  finish_examples(encoded);
  Truncation how = options_.truncation;
  if (how == Truncation::kAuto) {
    const bool splits = options_.rules != RowRules::kTrl && encoded.pictures.empty() &&
                        text_of_document(shaped.row(), shaped.form) != nullptr;
    how = splits ? Truncation::kSplit : Truncation::kKeepStart;
  }
  encoded.examples = fit_to_length(std::move(encoded.examples), options_.max_length, how, tokenizer_);
  return encoded;
}

void RowEncoder::take_ids(const Json& row, std::vector<Example> examples, RowExamples& encoded) const {
  encoded.examples = std::move(examples);
  encoded.prompt_keys = given_prompt_keys(row);
  encoded.pictures = images_.listed(row);
  for (Example& example : encoded.examples)
    example.text = tokenizer_ != nullptr ? tokenizer_->decode(example.ids) : "";
}

void RowEncoder::encode_whole(const ShapedRow& shaped, RowExamples& encoded) const {
  const Json& row = shaped.row();
  const RowForm& form = shaped.form;
  const Json* document = text_of_document(row, form);
  const bool is_bare_ids =
      form.kind == RowForm::Kind::kTokens && form.labels.empty() && form.loss_masks.empty();
  if (options_.train_on == TrainOn::kResponses && (is_bare_ids || form.kind == RowForm::Kind::kText)) {
    throw InputError(
        "@data.train_on is responses, but nothing in {} marks a response. Set @data.train_on=auto, or give "
        "rows with prompts and completions",
        column_place(form.main));
  }
  if (form.kind == RowForm::Kind::kTokens) {
    take_ids(row, examples_of_ids(row, form, vocabulary_size_), encoded);
    if (options_.train_on == TrainOn::kAll && !form.labels.empty())
      encoded.remarks.emplace_back(phrase("labels are used as given, whatever @data.train_on says"));
    return;
  }

  require_tokenizer();
  const TextEncoder text(*tokenizer_, *chat_template_, options_);
  if (document != nullptr) {
    encoded.examples.push_back(text.document(bare_text(shaped, *document, encoded)));
    note_bare_text(encoded.examples.back(), encoded.needs.documents, encoded.needs);
    if (!tokenizer_->eos()) encoded.remarks.emplace_back("the tokenizer has no EOS to end the text with");
    if (options_.system)
      encoded.remarks.emplace_back("plain text is trained as it is, with no system message");
  } else if (form.kind == RowForm::Kind::kSegments) {
    encoded.examples.push_back(text.segments(row[form.main], column_place(form.main)));
    encoded.pictures = images_.listed(row);
  } else if (is_taken_as_written(shaped, encoded)) {
    Example& example = encoded.examples.emplace_back(
        text.completion(bare_text(shaped, row[form.main], encoded),
                        text_in(row[form.completion], column_place(form.completion)),
                        chat_template_->end_of_turn_tokens(*tokenizer_)));
    if (options_.train_on == TrainOn::kAll) example.labels = example.ids;
    note_bare_text(example, encoded.needs.bare_prompts, encoded.needs);
  } else {
    encode_chat(shaped, encoded);
  }
}

// Text that the user has put through the template counts as its own, with any BOS that was added. Any other
// is of this `kind`.
void RowEncoder::note_bare_text(const Example& example, bool& kind, TemplateNeeds& needs) const {
  if (!chat_template_->has_written(example.text)) {
    kind = true;
    return;
  }
  needs.used = true;
  needs.bos = !example.ids.empty() && example.ids.front() == tokenizer_->bos();
}

// Whether an exchange's prompt is text that goes through no chat template.
bool RowEncoder::is_taken_as_written(const ShapedRow& shaped, RowExamples& encoded) const {
  const Json& row = shaped.row();
  const RowForm& form = shaped.form;
  if (form.kind != RowForm::Kind::kExchange || !row[form.main].is_string() ||
      options_.wraps_prompts == true || (!form.completion.empty() && row[form.completion].is_structured()))
    return false;
  // A formatted prompt may leave the assistant's header to its completion.
  constexpr size_t kLongestHeader = 100;
  const std::string text = fmt::format("{}{}", text_field(row, form.main.c_str()),
                                       text_field(row, form.completion.c_str()).substr(0, kLongestHeader));
  const bool is_asked = options_.wraps_prompts == false || is_trls_exchange(form, options_);
  if (!is_asked && !chat_template_->has_written(text)) {
    if (!is_in_named_format(trim(text))) return false;
    throw InputError(
        "{} is written in a chat format that is not this model's. @data.wrap_prompts=false takes it as it "
        "is, and @data.wrap_prompts=true as a message of the user; @model.chat_template names another "
        "template",
        column_place(form.main));
  }
  encoded.form += ", with no chat template around it";
  for (const std::string& column : form.used_columns()) {
    const bool is_in_prompt =
        row[column].is_string() && text.find(trim(row[column].get<std::string>())) != std::string::npos;
    if (column != form.main && column != form.completion && column != form.images && !is_blank(row[column]) &&
        !is_in_prompt)
      encoded.remarks.push_back(phrase(
          "the prompt is taken as it is, without {}. @data.wrap_prompts=true puts both in the chat template",
          column_place(column)));
  }
  return true;
}

void RowEncoder::encode_chat(const ShapedRow& shaped, RowExamples& encoded) const {
  RowChat read = chat_in(shaped.row(), shaped.form, images_);
  if (shaped.form.kind == RowForm::Kind::kExchange && !shaped.form.completion.empty() &&
      shaped.row()[shaped.form.completion].is_string())
    drop_appended_stop(read.chat.messages.back(), *tokenizer_, *chat_template_);
  for (const auto& variable : options_.template_variables.items()) {
    if (chat_template_->source().find(variable.key()) == std::string::npos)
      encoded.remarks.push_back(
          fmt::format("the chat template never reads the variable {}", excerpt(variable.key())));
  }
  encoded.prompt_keys = prompt_keys(read.chat.messages, read.tools, options_.system);
  const ChatTargets targets = targets_of(shaped.form, read, options_);
  const bool lacks_question = has_empty_message(read.chat, "user");
  const bool lacks_answer = has_empty_message(read.chat, "assistant");
  if (lacks_question) encoded.remarks.emplace_back("a message of the user is empty");
  if (lacks_answer)
    encoded.remarks.emplace_back("an answer is empty, which teaches the model to say nothing");
  // With every token trained, no turn needs to be found, so none can be a reason to refuse the row.
  if (targets == ChatTargets::kAll && !chat_template_->finds_turns()) {
    for (Json& message : read.chat.messages) message["weight"] = 0;
  }

  const bool keeps_start =
      options_.truncation == Truncation::kAuto || options_.truncation == Truncation::kKeepStart;
  const int64_t max_tokens = keeps_start ? options_.max_length : INT64_MAX;
  // What follows the last answer is not trained, so its images need not be shown.
  while (!read.pictures.empty() && read.chat.messages.size() > 1 &&
         role_of(read.chat.messages.back()) == "user")
    read.chat.messages.erase(read.chat.messages.size() - 1);
  encoded.pictures = pictures_in(read.chat.messages, read.pictures);
  RenderedChat rendered = chat_template_->render_for_training(std::move(read.chat), *tokenizer_, max_tokens);
  expand_pictures(rendered.texts, encoded.pictures);
  take_notes(rendered, encoded);
  encoded.examples = examples_of_chat(std::move(rendered.texts), *tokenizer_, targets, max_tokens);
  encoded.examples.front().has_empty_text = lacks_question || lacks_answer;
}

std::optional<std::string> RowEncoder::after_reasoning(std::string_view answer) const {
  if (!chat_template_) return std::nullopt;
  if (const Channels* channels = chat_template_->channels();
      channels != nullptr && channels->begins_turn(answer))
    return chat_template_->parse_answer(answer, nullptr)["content"].get<std::string>();
  const size_t start = chat_template_->start_of_answer(answer);
  return start > 0 ? std::optional<std::string>(answer.substr(start)) : std::nullopt;
}

RowChat RowEncoder::chat_in(const Json& row, const RowForm& form, const RowImages& images) const {
  RowChat read = read_chat(row, form, options_, chat_template_->source());
  read_written_channels(read.chat.messages, *chat_template_);
  read.pictures = images.mark(row, read.chat.messages);
  read.chat.now = now_;
  return read;
}

void RowEncoder::require_tokenizer() const {
  if (tokenizer_ != nullptr) return;
  throw InputError(
      "text needs a tokenizer, and the model's folder has no tokenizer.json. Add it, or set @model.tokenizer "
      "to a folder or name that has one");
}

void RowEncoder::require_memory(const ShapedRow& shaped) const {
  // Measured on text with a token for each byte: its origins, its tokens with their spans, and their copies.
  constexpr uint64_t kBytesToTokenizeAByte = 64;
  constexpr uint64_t kBytesToReadAnId = 3;  // for each byte that it has as JSON in memory
  uint64_t bytes = 0;
  for (const std::string& column : shaped.form.used_columns()) bytes += rough_bytes(shaped.row()[column]);
  const bool is_ids = shaped.form.kind == RowForm::Kind::kTokens;
  require_memory_for_row(bytes * (is_ids ? kBytesToReadAnId : kBytesToTokenizeAByte), options_.memory_limit);
}

void RowEncoder::check_vocabulary(std::span<const Example> examples) const {
  for (const Example& example : examples) {
    const auto id = std::ranges::find_if(example.ids, [&](TokenId one) { return one >= vocabulary_size_; });
    if (id == example.ids.end()) continue;
    throw InputError(
        "the token \"{}\" has id {}, but the model has only {} tokens. Remove it from the text, or check "
        "@model.tokenizer",
        excerpt(tokenizer_->token(*id)), *id, format_count(vocabulary_size_));
  }
}

}  // namespace burnish
