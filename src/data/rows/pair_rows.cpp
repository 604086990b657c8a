#include "data/rows/pair_rows.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "data/rows/truncation.h"
#include "data/rows/unread_columns.h"

namespace burnish {
namespace {

constexpr std::array kUsualPrompts = {"prompt",  "instruction", "question", "query",
                                      "problem", "input",       "messages", "conversations"};

bool has_pair_ids(const Columns& columns) {
  return !columns.find("chosen_ids").empty() || !columns.find("rejected_ids").empty();
}

// Tables hold lists of messages as JSON text.
Json parsed_if_messages(const Json& value) {
  if (!value.is_string() || !trim(value.get_ref<const std::string&>()).starts_with('[')) return value;
  Json list = Json::parse(value.get_ref<const std::string&>(), nullptr, false);
  const auto is_message = [](const Json& item) { return item.contains("role") || item.contains("from"); };
  return list.is_array() && !list.empty() && std::all_of(list.begin(), list.end(), is_message) ? list : value;
}

bool is_of_assistant(const Json& message) {
  return role_of(message) == "assistant" || text_field(message, "from") == "gpt";
}

[[noreturn]] void refuse_missing_side(const Json& row, std::string_view side) {
  throw InputError(
      "the row has no {} answer. Its columns: {}. A pair needs both chosen and rejected; for rows with one "
      "answer, use `burnish sft`, or `burnish kto` if it is marked as good or bad",
      side, list_columns(row));
}

// In ms-swift's form, the better answer closes the conversation.
Json with_usual_sides(const Columns& columns) {
  const Json& given = columns.row();
  const std::string worse = find_rejected(columns);
  std::string better = find_chosen(columns);
  if (worse.empty()) refuse_missing_side(given, "rejected");
  const std::string messages = columns.find_filled({"messages", "conversations"});
  if (better.empty() && !messages.empty()) {
    const Json turns = parsed_if_messages(given[messages]);
    if (turns.is_array() && is_of_assistant(turns.back())) better = messages;
  }
  if (better.empty()) refuse_missing_side(given, "chosen");

  Json row = given;
  row.erase(better);
  row.erase(worse);
  Json& chosen = row["chosen"] = parsed_if_messages(given[better]);
  if (better == messages) {
    Json prompt(chosen.begin(), chosen.end() - 1);
    if (!parsed_if_messages(given[worse]).is_array()) chosen = Json(chosen.back());
    row[messages] = std::move(prompt);
  }
  row["rejected"] = parsed_if_messages(given[worse]);
  return row;
}

bool are_whole_conversations(const Json& row) {
  const Json& chosen = row["chosen"];
  const Json& rejected = row["rejected"];
  return chosen.is_array() && rejected.is_array() && chosen.size() > 1 && rejected.size() > 1 &&
         !is_of_assistant(chosen.front()) && !is_of_assistant(rejected.front());
}

// Each side keeps at least its last message.
void take_shared_turns_as_prompt(Json& row) {
  const Json chosen = row["chosen"];
  const Json rejected = row["rejected"];
  const auto [better, worse] =
      std::mismatch(chosen.begin(), chosen.end() - 1, rejected.begin(), rejected.end() - 1);
  if (!is_of_assistant(*better) || !is_of_assistant(*worse)) {
    throw InputError(
        "its two conversations part at message {}, which is not the assistant's in both, so they do not "
        "answer one prompt. Correct the row",
        better - chosen.begin() + 1);
  }
  const Json whole = row;
  for (const char* name : kUsualPrompts) row.erase(Columns(whole).find(name, true));
  row["prompt"] = Json(chosen.begin(), better);
  row["chosen"] = Json(better, chosen.end());
  row["rejected"] = Json(worse, rejected.end());
}

[[noreturn]] void refuse_missing_prompt(const Json& row) {
  throw InputError(
      "the row has no column that is known as a prompt. Its columns: {}. Set @data.prompt_column; or, if "
      "both answers begin with the prompt, leave out any other text with @data.ignore_columns",
      list_columns(row));
}

// Text in any other column may be the prompt, whatever the answers share.
bool has_other_text(const Json& row, const DataOptions& options) {
  const Columns columns(row, options.ignored_columns);
  return std::ranges::any_of(keys_of(row), [&](const std::string& name) {
    return std::ranges::count(kSides, name) == 0 && row[name].is_string() &&
           !columns.find_filled({name}).empty();
  });
}

// As in TRL, a space before the first difference goes with the answers.
void take_shared_text_as_prompt(Json& row) {
  const std::string chosen = text_in(row["chosen"], column_place("chosen"));
  const std::string rejected = text_in(row["rejected"], column_place("rejected"));
  size_t shared = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  while (shared > 0 && (chosen[shared] & 0xC0) == 0x80) --shared;  // not within a character
  if (shared > 0 && chosen[shared - 1] == ' ') --shared;
  if (shared == 0) refuse_missing_prompt(row);
  row.update({{"prompt", chosen.substr(0, shared)},
              {"chosen", chosen.substr(shared)},
              {"rejected", rejected.substr(shared)}});
}

// Both lose the same start, so that they still answer one prompt; TRL cuts each alone. Returns false if that
// would reach into an answer.
bool cut_sides(std::vector<Example>& sides, const DataOptions& options) {
  const int64_t excess = std::max(std::ssize(sides[0].ids), std::ssize(sides[1].ids)) - options.max_length;
  const bool cuts_alike =
      excess > 0 && options.truncation == Truncation::kKeepEnd && options.rules != RowRules::kTrl;
  const bool reaches_answer =
      excess >= std::min(first_target(sides[0].labels), first_target(sides[1].labels));
  for (Example& side : sides) {
    const int64_t length = cuts_alike && !reaches_answer ? std::ssize(side.ids) - excess : options.max_length;
    side = std::move(fit_to_length({std::move(side)}, length, options.truncation, nullptr).front());
  }
  return !(cuts_alike && reaches_answer);
}

}  // namespace

PairShaper::PairShaper(const DataOptions& options) : options_(options) {
  DataOptions own = options;
  own.text_column = own.text_template = own.completion_template = std::nullopt;
  own.completion_is_recorded = false;
  own.undesirable = Undesirable::kTrain;
  if (options.use == RowUse::kAnswers) return;
  for (const char* side : kSides) {
    own.completion_column = side;
    shapers_.emplace_back(own);
    DataOptions plain = own;
    plain.prompt_column = plain.prompt_template = std::nullopt;
    plain.prompt_is_recorded = false;
    plain_shapers_.emplace_back(plain);
  }
}

bool PairShaper::takes(const Json& row) const {
  if (options_.use != RowUse::kAsGiven && options_.use != RowUse::kMarked)
    return options_.use == RowUse::kPairs;
  const bool names_answer =
      ((options_.completion_column || options_.completion_template) && !options_.completion_is_recorded) ||
      ((options_.text_column || options_.text_template) && !options_.prompt_is_recorded);
  if (!row.is_object() || names_answer) return false;
  const Columns columns(row, options_.ignored_columns);
  const std::string worse = find_rejected(columns);
  if (worse.empty())
    return has_pair_ids(columns) || (options_.use == RowUse::kMarked && !columns.find("chosen").empty() &&
                                     !truth_of(row[columns.find("chosen")]));
  return !columns.find("chosen").empty() || (!is_blank(row[worse]) && !row[worse].is_number());
}

ShapedPair PairShaper::shape(const Json& row) const {
  using enum ShapedPair::Kind;
  if (!row.is_object()) throw InputError("a row must be an object, but this is {}", describe_value(row));
  const Columns columns(row, options_.ignored_columns);
  if (has_pair_ids(columns))
    return {kIds, std::make_unique<Json>(row),
            "pairs of token ids (columns prompt_ids, chosen_ids, rejected_ids)"};

  Json usual = with_usual_sides(columns);
  const bool user_names_prompt = names_prompt() && !options_.prompt_is_recorded;
  const bool has_prompt =
      user_names_prompt || (names_prompt() && usual.size() > kSides.size()) ||
      std::ranges::any_of(kUsualPrompts, [&](const char* name) { return !columns.find(name).empty(); });
  const bool shares_turns = are_whole_conversations(usual) && !user_names_prompt;
  if (shares_turns) {
    take_shared_turns_as_prompt(usual);
  } else if (!has_prompt) {
    if (has_other_text(usual, options_)) refuse_missing_prompt(row);
    take_shared_text_as_prompt(usual);
    return {kTexts, std::make_unique<Json>(std::move(usual)), "pairs of texts that share their start"};
  }
  ShapedPair pair{kExchanges, std::make_unique<Json>(std::move(usual))};
  // As in SFT, messages bypass the template that an adapter has recorded.
  const bool is_plain = !user_names_prompt && pair.row->value("prompt", Json()).is_array();
  for (const RowShaper& shaper : is_plain ? plain_shapers_ : shapers_)
    pair.sides.emplace_back(shaper.for_training(*pair.row)).form.history_is_context = true;
  RowForm form = pair.sides.front().form;
  form.name = "pairs";
  form.reasoning = std::exchange(form.completion, "rejected");  // so that both answers are listed
  pair.form = shares_turns ? "pairs of conversations that share their start"
                           : describe_form(form, pair.sides.front().row());
  return pair;
}

void fit_pair(RowExamples& pair, const DataOptions& options) {
  std::vector<Example>& sides = pair.examples;
  if (sides[0].ids == sides[1].ids) {
    pair.remarks.emplace_back("the two answers are the same, so the row is left out");
    return sides.clear();
  }
  if (options.truncation == Truncation::kSplit)
    throw InputError("a pair cannot be split. Set @data.truncation to keep_start or keep_end");
  const bool keeps_answers = cut_sides(sides, options);
  const bool has_both = keeps_answers && std::ranges::all_of(sides, &Example::has_targets);
  for (size_t i = 0; i < sides.size(); ++i) {
    sides[i].mark = i == 0 ? Mark::kChosen : Mark::kRejected;
    if (!has_both) std::ranges::fill(sides[i].labels, kIgnoredLabel);
  }
  if (has_both && sides[0].ids == sides[1].ids) {
    pair.remarks.emplace_back(
        phrase("the cut at @data.max_length leaves the two answers the same, so the row is left out"));
    sides.clear();
  }
}

}  // namespace burnish
