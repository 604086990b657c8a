// RowEncoder's part for pairs and marked answers.

#include "base/error.h"
#include "data/row_encoder.h"
#include "data/rows/encoding_notes.h"
#include "data/rows/text_examples.h"
#include "data/rows/token_rows.h"
#include "data/rows/truncation.h"

namespace burnish {

// The row is known by the prompt of its chosen side.
RowExamples RowEncoder::encode_pair(const Json& row) const {
  const ShapedPair pair = pair_shaper_.shape(row);
  RowExamples encoded;
  if (pair.kind == ShapedPair::Kind::kIds) {
    take_ids(row,
             {example_of_answer_ids(row, "chosen_ids", vocabulary_size_),
              example_of_answer_ids(row, "rejected_ids", vocabulary_size_)},
             encoded);
  } else {
    encoded = encode_side(pair, 0);
    RowExamples rejected = encode_side(pair, 1);
    const auto key_of = [](const auto& picture) { return picture->facts.key; };
    if (!std::ranges::equal(encoded.pictures, rejected.pictures, {}, key_of, key_of))
      throw InputError("its two sides have different images. Put the images in the prompt that they share");
    encoded.examples.push_back(std::move(rejected.examples.front()));
    std::ranges::move(rejected.remarks, std::back_inserter(encoded.remarks));
    encoded.needs.add(rejected.needs);
  }
  encoded.form = pair.form;
  finish_examples(encoded);
  fit_pair(encoded, options_);
  return encoded;
}

RowExamples RowEncoder::encode_side(const ShapedPair& pair, size_t side) const {
  require_tokenizer();
  if (pair.kind == ShapedPair::Kind::kExchanges) return encode_one_answer(pair.sides[side]);
  const Json& row = *pair.row;
  require_memory({.original = &row, .form = {.main = "prompt", .completion = kSides[side]}});
  RowExamples encoded{.examples = {TextEncoder(*tokenizer_, *chat_template_, options_)
                                       .completion(row["prompt"], row[kSides[side]],
                                                   chat_template_->end_of_turn_tokens(*tokenizer_))},
                      .prompt_keys = {prompt_key(text_field(row, "prompt"))},
                      .pictures = images_.listed(row)};
  note_bare_text(encoded.examples.front(), encoded.needs.bare_prompts, encoded.needs);
  return encoded;
}

// An answer is judged whole, by one sum.
RowExamples RowEncoder::encode_one_answer(const ShapedRow& shaped) const {
  RowExamples encoded = start_reading(shaped, "");
  require_memory(shaped);
  encode_whole(shaped, encoded);
  if (encoded.examples.size() == 1) return encoded;
  throw InputError(
      "{} has several turns of the assistant, which this chat template gives prompts of their own. Move all "
      "but the last into the prompt",
      column_place(shaped.form.completion.empty() ? shaped.form.main : shaped.form.completion));
}

RowExamples RowEncoder::encode_marked(const Json& row, const MarkedRow& marked) const {
  if (options_.truncation == Truncation::kSplit)
    throw InputError("a marked answer cannot be split. Set @data.truncation to keep_start or keep_end");
  RowExamples encoded;
  if (marked.shaped) {
    encoded = encode_one_answer(*marked.shaped);
  } else {
    take_ids(row, {example_of_answer_ids(row, "completion_ids", vocabulary_size_)}, encoded);
  }
  encoded.form = marked.form;
  finish_examples(encoded);
  encoded.examples = fit_to_length(
      std::move(encoded.examples), options_.max_length,
      options_.truncation == Truncation::kAuto ? Truncation::kKeepStart : options_.truncation, nullptr);
  encoded.examples.front().mark = marked.mark;
  return encoded;
}

}  // namespace burnish
