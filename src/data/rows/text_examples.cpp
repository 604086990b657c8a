#include "data/rows/text_examples.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "data/rows/columns.h"

namespace burnish {
namespace {

void append_tokens(std::span<const TokenId> ids, bool are_trained, Example& example) {
  example.ids.insert(example.ids.end(), ids.begin(), ids.end());
  for (const TokenId id : ids) example.labels.push_back(are_trained ? id : kIgnoredLabel);
}

}  // namespace

Example TextEncoder::prompt(const std::string& text) const {
  const std::string_view bos = tokenizer_.bos() ? tokenizer_.token(*tokenizer_.bos()) : "";
  const Encoding encoding = tokenizer_.encode(text, adds_bos_);
  Example example{.text = text};
  example.ids.reserve(encoding.ids.size() + 1);
  for (size_t i = 0; i < encoding.ids.size(); ++i) {
    const TokenId id = encoding.ids[i];
    const bool was_added = encoding.spans[i].begin == encoding.spans[i].end;
    if (was_added && i == 0 && id == tokenizer_.bos()) {
      if (trim(text).starts_with(bos)) continue;
      example.text.insert(0, bos);
    } else if (was_added && id == tokenizer_.eos()) {
      continue;
    }
    example.ids.push_back(id);
  }
  // Unsloth's notebooks cut the BOS off Gemma's conversations, and Gemma 4's tokenizer may add none.
  if (const std::optional<TokenId> id = tokenizer_.bos();
      id && adds_bos_ && chat_template_.has_lost_bos(example.text)) {
    example.ids.insert(example.ids.begin(), *id);
    example.text.insert(0, bos);
  }
  return example;
}

bool TextEncoder::lacks_eos(std::string_view text, std::span<const TokenId> stop_tokens) const {
  const auto ends_it = [&](TokenId id) {
    return (is_as_trl_ ? text : trim(text)).ends_with(tokenizer_.token(id));
  };
  const std::optional<TokenId> eos = tokenizer_.eos();
  return !(eos && ends_it(*eos)) && (is_as_trl_ || std::ranges::none_of(stop_tokens, ends_it));
}

Example TextEncoder::document(const std::string& text) const {
  Example example = prompt(text);
  if (const std::optional<TokenId> eos = tokenizer_.eos(); eos && lacks_eos(text)) {
    example.ids.push_back(*eos);
    example.text += tokenizer_.token(*eos);
  }
  example.has_empty_text = trim(text).empty();
  example.labels = example.has_empty_text ? std::vector(example.ids.size(), kIgnoredLabel) : example.ids;
  return example;
}

Example TextEncoder::completion(const std::string& prompt_text, std::string completion_text,
                                std::span<const TokenId> stop_tokens) const {
  const bool is_empty = trim(completion_text).empty();
  if (tokenizer_.eos() && lacks_eos(completion_text, stop_tokens))
    completion_text += tokenizer_.token(*tokenizer_.eos());

  Example example = prompt(prompt_text);
  example.labels.assign(example.ids.size(), kIgnoredLabel);
  const std::vector<TokenId> whole = prompt(prompt_text + completion_text).ids;
  const auto [in_prompt, rest] = std::ranges::mismatch(example.ids, whole);
  append_tokens(in_prompt == example.ids.end() ? std::vector(rest, whole.end())
                                               : encode_continuation(tokenizer_, completion_text).ids,
                true, example);
  example.text += completion_text;
  example.has_empty_text = is_empty;
  return example;
}

Example TextEncoder::segments(const Json& list, std::string_view place) const {
  Example example;
  for (size_t i = 0; i < list.size(); ++i) {
    const std::string where = fmt::format("{}, segment {}", place, i + 1);
    const Json label = list[i].is_object() ? list[i].value("label", Json()) : Json();
    if (!label.is_boolean())
      throw InputError(R"({}: expected an object such as {{"label": true, "text": "..."}}. Correct it)",
                       where);
    const std::string text = text_in(list[i].value("text", Json()), where);
    append_tokens((i == 0 ? tokenizer_.encode(text, false) : encode_continuation(tokenizer_, text)).ids,
                  label.get<bool>(), example);
    example.text += text;
  }
  return example;
}

// A control character stands in for what came before, since no vocabulary merges one with what follows.
Encoding encode_continuation(const Tokenizer& tokenizer, std::string_view text,
                             std::span<const size_t> guards) {
  std::vector<size_t> moved(guards.begin(), guards.end());
  for (size_t& guard : moved) ++guard;
  const Encoding with_start = tokenizer.encode(fmt::format("\x01{}", text), false, moved);
  Encoding encoding;
  for (size_t i = 0; i < with_start.ids.size(); ++i) {
    const auto [begin, end] = with_start.spans[i];
    if (end <= 1) continue;
    encoding.ids.push_back(with_start.ids[i]);
    encoding.spans.push_back({std::max<size_t>(begin, 1) - 1, end - 1});
  }
  return encoding;
}

}  // namespace burnish
