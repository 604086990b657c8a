#include "data/rows/token_rows.h"

#include "base/error.h"
#include "base/strings.h"
#include "text/chat.h"

namespace burnish {
namespace {

class TokenRow {
 public:
  TokenRow(const Json& row, const RowForm& form, int64_t vocabulary_size)
      : row_(row), vocabulary_size_(vocabulary_size), ids(read_ids(form.main, false)) {}

  // True and false count as 1 and 0.
  std::vector<int64_t> numbers(const std::string& column) const {
    const bool is_text = trim(text_field(row_, column.c_str())).starts_with('[');
    const Json parsed = is_text ? parsed_if_text(row_[column], column_place(column)) : Json();
    const Json& list = is_text ? parsed : row_[column];
    if (!list.is_array()) {
      throw InputError("{}: expected a list of whole numbers, found {}. Correct it, or remove the row",
                       column_place(column), describe_value(list));
    }
    std::vector<int64_t> values;
    values.reserve(list.size());
    for (const Json& value : list) {
      const bool is_bit = value.is_boolean() || value == 0 || value == 1;
      if (!value.is_number_integer() && !(is_bit && column.find("mask") != std::string::npos)) {
        throw InputError("{}, item {}: expected a whole number, found {}. Write one flat list of them",
                         column_place(column), values.size() + 1, describe_value(value));
      }
      const bool is_huge = value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX;
      values.push_back(is_huge ? INT64_MAX : value.is_boolean() ? value.get<bool>() : value.get<int64_t>());
    }
    return values;
  }

  std::vector<int64_t> one_for_each_id(const std::string& column) const {
    std::vector<int64_t> values = numbers(column);
    if (values.size() == ids.size()) return values;
    throw InputError("{}: it has {} for {}. Give one for each id", column_place(column),
                     counted(std::ssize(values), "value"), counted(std::ssize(ids), "id"));
  }

  std::vector<TokenId> read_ids(const std::string& column, bool are_labels) const {
    const std::vector<int64_t> values = numbers(column);
    for (size_t i = 0; i < values.size(); ++i) {
      if ((values[i] >= 0 && values[i] < vocabulary_size_) || (are_labels && values[i] == kIgnoredLabel))
        continue;
      throw InputError(
          "{}, item {}: {} is outside the model's vocabulary of {} tokens{}. Tokenize the rows with this "
          "model's tokenizer",
          column_place(column), i + 1, values[i], format_count(vocabulary_size_),
          are_labels ? ", and is not -100" : "");
    }
    return {values.begin(), values.end()};
  }

  // For each token, whether it is the first of a packed sequence.
  std::vector<bool> sequence_starts(const std::string& column) const {
    std::vector<bool> starts(ids.size());
    if (column.empty()) return starts;
    if (same_column(column, "position_ids")) {
      const std::vector<int64_t> positions = one_for_each_id(column);
      for (size_t i = 0; i < ids.size(); ++i) starts[i] = positions[i] == 0;
      return starts;
    }
    int64_t at = 0;
    for (const int64_t length : numbers(column)) {
      if (length < 0 || length > std::ssize(ids) - at) {
        throw InputError("{}: the lengths do not fit the row's {}. Correct them, or remove the column",
                         column_place(column), counted(std::ssize(ids), "id"));
      }
      if ((at += length) < std::ssize(ids)) starts[at] = true;
    }
    return starts;
  }

 private:
  const Json& row_;
  int64_t vocabulary_size_;

 public:
  const std::vector<TokenId> ids;
};

std::vector<TokenId> read_labels(const TokenRow& row, const RowForm& form) {
  std::vector<TokenId> labels = form.labels.empty() ? row.ids : row.read_ids(form.labels, true);
  if (labels.size() != row.ids.size()) {
    throw InputError(
        "{}: it has {} for {}. Give one label for each id, not shifted, with -100 where a token is not "
        "trained",
        column_place(form.labels), counted(std::ssize(labels), "label"), counted(std::ssize(row.ids), "id"));
  }
  for (const std::string& column : form.loss_masks) {
    const std::vector<int64_t> mask = row.one_for_each_id(column);
    for (size_t i = 0; i < labels.size(); ++i) {
      if (mask[i] == 0) labels[i] = kIgnoredLabel;
    }
  }
  return labels;
}

}  // namespace

std::vector<Example> examples_of_ids(const Json& row, const RowForm& form, int64_t vocabulary_size) {
  const TokenRow tokens(row, form, vocabulary_size);
  const std::vector<TokenId> labels = read_labels(tokens, form);
  const std::vector<bool> starts = tokens.sequence_starts(form.boundaries);
  // 0 is padding. Axolotl numbers the sequences of a packed row 1, 2, 3.
  const std::vector<int64_t> attention = form.attention_mask.empty()
                                             ? std::vector<int64_t>(labels.size(), 1)
                                             : tokens.one_for_each_id(form.attention_mask);
  std::vector<Example> examples(1);
  int64_t sequence = 0;
  for (size_t i = 0; i < labels.size(); ++i) {
    if (attention[i] == 0) continue;
    if ((std::exchange(sequence, attention[i]) != attention[i] || starts[i]) && !examples.back().ids.empty())
      examples.emplace_back();
    examples.back().ids.push_back(tokens.ids[i]);
    examples.back().labels.push_back(labels[i]);
  }
  examples.front().has_empty_text = examples.front().ids.empty();
  return examples;
}

Example example_of_answer_ids(const Json& row, std::string_view answer, int64_t vocabulary_size) {
  const auto ids_in = [&](std::string_view name) {
    const std::string column = Columns(row).find(name);
    if (column.empty()) throw InputError("the row has no {}. Give both prompt_ids and {}", name, answer);
    return examples_of_ids(row, {.kind = RowForm::Kind::kTokens, .main = column}, vocabulary_size)
        .front()
        .ids;
  };
  Example example{ids_in("prompt_ids")};
  example.labels.assign(example.ids.size(), kIgnoredLabel);
  for (const TokenId id : ids_in(answer)) {
    example.ids.push_back(id);
    example.labels.push_back(id);
  }
  return example;
}

}  // namespace burnish
