#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "data/example.h"
#include "data/rows/chat_rows.h"
#include "data/rows/marked_rows.h"
#include "data/rows/pair_rows.h"
#include "data/rows/row_images.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace burnish {

// The one way from a row to tokens, for every command and for Python. Threads may share it. The tokenizer
// must outlive it.
class RowEncoder {
 public:
  // `vocabulary_size` is the model's: every id must be below it. Tokens are cached only if `tokenizer_files`
  // has all that the tokenizer was made from.
  RowEncoder(const Tokenizer& tokenizer, ChatTemplate chat_template, int64_t vocabulary_size,
             DataOptions options, std::vector<fs::path> tokenizer_files = {}, ImageSupport images = {});
  // For a model without a tokenizer: it takes only rows of ids.
  RowEncoder(int64_t vocabulary_size, DataOptions options);

  const DataOptions& options() const { return options_; }
  // The same for encoders with the same tokenizer, template and vocabulary. Nothing if that cannot be told.
  std::optional<std::string> describe_model() const;

  // A malformed row is an InputError that starts with `where`. Example::row is the caller's to set. The
  // paths of images start from `folder`, and are refused without one.
  RowExamples encode(const Json& row, std::string_view where,
                     const std::optional<fs::path>& folder = {}) const;

  // A row as a prompt, not cut and with no labels. There is one, unless the options ask for calls. Plain text
  // is to be continued, and goes through no template.
  RowExamples encode_question(const Json& row, std::string_view where,
                              const std::optional<fs::path>& folder = {}) const;
  // The prompt from which the assistant answers. `messages` is a list, or one user's message as text. Tools
  // and the template's variables may be null. Images are data: URLs, and are kept only as long as the result.
  Example encode_prompt(const Json& messages, const Json& tools = nullptr,
                        const Json& variables = nullptr) const;
  // Text that is to be continued, with no template.
  Example encode_bare_prompt(const std::string& text, const Json& images = Json::array()) const;
  // A row's right answer without its reasoning and its channel's marks. Nothing if it has neither.
  std::optional<std::string> after_reasoning(std::string_view answer) const;

 private:
  RowExamples with_images(const Json& row, std::string_view where, const std::optional<fs::path>& folder,
                          RowExamples (RowEncoder::*encode_row)(const Json&) const) const;
  RowExamples encode_for_its_use(const Json& row) const;
  std::string bare_text(const ShapedRow& shaped, const Json& text, RowExamples& encoded) const;
  void encode_whole(const ShapedRow& shaped, RowExamples& encoded) const;
  void encode_chat(const ShapedRow& shaped, RowExamples& encoded) const;
  void take_ids(const Json& row, std::vector<Example> examples, RowExamples& encoded) const;

  RowExamples encode_pair(const Json& row) const;
  RowExamples encode_side(const ShapedPair& pair, size_t side) const;
  RowExamples encode_marked(const Json& row, const MarkedRow& marked) const;
  RowExamples encode_one_answer(const ShapedRow& shaped) const;

  RowExamples ask(const Json& row) const;
  RowExamples encode_to_be_answered(const Json& row) const;
  void encode_unanswered(const ShapedRow& shaped, RowExamples& encoded) const;
  void ask_for_calls(const Json& row, RowExamples& encoded) const;
  void add_prompt(Chat chat, const Json& tools, RowExamples& encoded) const;
  void finish_examples(RowExamples& encoded) const;

  bool is_taken_as_written(const ShapedRow& shaped, RowExamples& encoded) const;
  void note_bare_text(const Example& example, bool& kind, TemplateNeeds& needs) const;
  RowChat chat_in(const Json& row, const RowForm& form, const RowImages& images) const;
  void require_tokenizer() const;
  void require_memory(const ShapedRow& shaped) const;
  void check_vocabulary(std::span<const Example> examples) const;

  const Tokenizer* tokenizer_ = nullptr;
  std::optional<ChatTemplate> chat_template_;
  int64_t vocabulary_size_;
  DataOptions options_;
  RowShaper shaper_;
  PairShaper pair_shaper_;
  MarkShaper mark_shaper_;
  std::optional<std::time_t> now_;
  std::vector<fs::path> tokenizer_files_;
  ImageSupport image_support_;
  RowImages images_{image_support_, options_};
};

}  // namespace burnish
