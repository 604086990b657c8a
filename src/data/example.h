#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/token.h"
#include "data/options.h"
#include "data/row_keys.h"
#include "image/picture.h"
#include "text/chat.h"

namespace burnish {

// The first token is never a target, because nothing predicts it.
constexpr int64_t count_targets(std::span<const TokenId> labels) {
  int64_t count = 0;
  for (size_t i = 1; i < labels.size(); ++i) count += labels[i] != kIgnoredLabel ? 1 : 0;
  return count;
}

// What an example is to its objective, if more than tokens to be trained on.
enum class Mark : uint8_t { kNone, kChosen, kRejected, kDesirable, kUndesirable, kUnanswered };

constexpr bool is_of_pair(Mark mark) { return mark == Mark::kChosen || mark == Mark::kRejected; }
constexpr bool is_bad(Mark mark) { return mark == Mark::kRejected || mark == Mark::kUndesirable; }
constexpr std::string_view name_of(Mark mark) {
  return std::array{
      "", "chosen", "rejected", "desirable", "undesirable", "unanswered"}[static_cast<size_t>(mark)];
}

// A row, or a part of one, as the model sees it.
struct Example {
  std::vector<TokenId> ids;
  std::vector<TokenId> labels;  // not shifted; kIgnoredLabel where a token is not trained
  std::string text;             // as rendered, before the cut
  int64_t row = 0;              // among the chosen rows, from 1
  int64_t full_length = 0;      // in tokens, before the cut
  bool has_empty_text = false;  // as its text, or as a message of the user or the assistant
  Mark mark = Mark::kNone;
  RowKeys keys;
  std::vector<uint64_t> earlier_prompts;  // the keys of the row's other turns, on its first trained example

  // Of a row that is read as a prompt: the user's last message, the assistant's that followed it, the row's
  // tools and template variables, and the calls of that message if they were asked for.
  std::string question;
  std::optional<std::string> closing_message;
  bool closing_has_reasoning = false;
  Json tools;
  Json variables;
  Json calls;

  ImageRuns images;

  Prompt prompt() const { return {ids, images}; }
  bool was_cut() const { return full_length > std::ssize(ids); }
  // Those of a prompt are still to be written, by the model.
  bool has_targets() const { return mark == Mark::kUnanswered || count_targets(labels) > 0; }
};

// What a row becomes. It has several examples if it is a long document, is packed, or has turns whose prompts
// do not continue each other; and none if its label leaves it out.
struct RowExamples {
  std::vector<Example> examples;
  std::string form;                  // the form and columns that it was read from, in words
  std::vector<std::string> remarks;  // what was left out or rewritten
  TemplateNeeds needs;
  // For each turn, the key of its prompt as text, and as ids before any cut. The last of each is the row's.
  std::vector<uint64_t> prompt_keys;
  std::vector<uint64_t> token_keys;
  Pictures pictures;  // in the order in which they are shown
};

// A row's examples without those that have no target, unless none has any.
inline std::vector<const Example*> examples_to_show(std::span<const Example> row) {
  const bool is_trained = std::ranges::any_of(row, &Example::has_targets);
  std::vector<const Example*> shown;
  for (const Example& example : row) {
    if (!is_trained || example.has_targets()) shown.push_back(&example);
  }
  return shown;
}

// The position of the first target, or the length if there is none.
constexpr int64_t first_target(std::span<const TokenId> labels) {
  int64_t position = 1;
  while (position < std::ssize(labels) && labels[position] == kIgnoredLabel) ++position;
  return position;
}

}  // namespace burnish
