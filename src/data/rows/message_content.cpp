#include "data/rows/message_content.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "data/rows/columns.h"
#include "text/chat/marks.h"

namespace burnish {
namespace {

void append_text(std::string_view text, bool is_trained, bool is_assistants, MessageContent& content) {
  content.has_marks = content.has_marks || is_trained != is_assistants;
  content.text += is_trained == is_assistants ? std::string(text) : mark_training(text, is_trained);
}

const Json* first_member(const Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (object.contains(key) && !object[key].is_null()) return &object[key];
  }
  return nullptr;
}

void read_part(const Json& part, bool is_trained, bool is_assistants, std::string_view place,
               MessageContent& content) {
  const std::string_view type = text_field(part, "type");
  const Json* text =
      part.is_string() ? &part : first_member(part, {"text", "thinking", "refusal", "content", "value"});
  if (type == "tool_use") {
    content.calls.push_back(part);
  } else if (type == "tool_result") {
    content.results.push_back(part);
  } else if (text != nullptr && is_assistants && (type == "thinking" || type == "reasoning")) {
    content.reasoning += read_content({{"content", *text}}, true, place).text;
  } else if (text != nullptr && (type.empty() || type.ends_with("text") || type == "refusal")) {
    append_text(text_in(*text, place), read_training_mark(part, is_assistants, place).value_or(is_trained),
                is_assistants, content);
  } else {
    throw InputError(
        R"({}: only text and images are read, but its content has {}. Keep only parts like {{"type": "text", "text": "..."}})",
        place,
        type.empty() || type == "text" ? "a part without text"
                                       : fmt::format("a part of type \"{}\"", excerpt(type)));
  }
}

// Axolotl's ranges count characters, and include their end. What none of them covers is not trained.
void read_ranges(std::string_view text, const Json& ranges, bool is_assistants, std::string_view place,
                 MessageContent& content) {
  std::vector<size_t> starts;  // of each character, and then the end
  for (size_t i = 0; i <= text.size(); ++i) {
    if (i == text.size() || (text[i] & 0xc0) != 0x80) starts.push_back(i);
  }
  const size_t length = starts.size() - 1;
  std::vector<bool> is_trained(length);
  for (const Json& range : ranges) {
    const double first = number_in(range, "begin_offset");
    const double last = number_in(range, "end_offset");
    if (!(first >= 0 && first <= last && first <= static_cast<double>(length))) {
      throw InputError(
          "{}: a range of its train_detail does not lie in its text of {}. Give each a begin_offset "
          "and an end_offset",
          place, counted(static_cast<int64_t>(length), "character"));
    }
    std::fill(is_trained.begin() + static_cast<ptrdiff_t>(first),
              is_trained.begin() + static_cast<ptrdiff_t>(std::min(last + 1, static_cast<double>(length))),
              read_training_mark(range, true, place).value_or(true));
  }
  for (size_t begin = 0, end = 0; begin < length; begin = end) {
    while (end < length && is_trained[end] == is_trained[begin]) ++end;
    append_text(text.substr(starts[begin], starts[end] - starts[begin]), is_trained[begin], is_assistants,
                content);
  }
}

}  // namespace

std::optional<bool> read_training_mark(const Json& holder, bool is_assistants, std::string_view place) {
  std::optional<bool> is_trained;
  for (const std::string_view key : {"train", "training", "weight", "loss", "loss_scale"}) {
    const Json* mark = first_member(holder, {key.data()});
    if (mark == nullptr || !(is_assistants || key.starts_with("train"))) continue;
    if (!mark->is_boolean() && *mark != 0 && *mark != 1) {
      throw InputError("{}: \"{}\" is {}. Use 1 or true to train a turn, and 0 or false to skip it", place,
                       key, describe_value(*mark));
    }
    is_trained = is_trained.value_or(true) && (*mark == true || *mark == 1);
  }
  return is_trained;
}

MessageContent read_content(const Json& message, bool is_assistants, std::string_view place) {
  // A whole turn of the assistant is left out by its weight, and needs no marks in its text.
  const bool is_trained = is_assistants || read_training_mark(message, false, place).value_or(false);
  const Json& value = message["content"];
  const Json* ranges = first_member(message, {"train_detail", "training_detail"});
  MessageContent content;
  if (value.is_array()) {
    for (const Json& part : value) read_part(part, is_trained, is_assistants, place, content);
  } else if (ranges != nullptr && !ranges->empty()) {
    read_ranges(text_in(value, place), *ranges, is_assistants, place, content);
  } else {
    append_text(text_in(value, place), is_trained, is_assistants, content);
  }
  return content;
}

}  // namespace burnish
