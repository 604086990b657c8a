// The built-in rewards, and the keys that set each up.

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "rewards/child_process.h"
#include "rewards/gsm8k.h"
#include "rewards/json_match.h"
#include "rewards/numbers.h"
#include "rewards/program.h"
#include "rewards/reward.h"
#include "text/chat/call_parser.h"
#include "text/tokenizer/pattern.h"

namespace burnish {
namespace {

// A user's pattern, in PCRE2's dialect, over UTF-8.
class Regex {
 public:
  // An InputError that starts with `where` refuses a malformed one.
  Regex(const std::string& pattern, std::string where) : where_(std::move(where)) {
    int error = 0;
    size_t offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.c_str()), pattern.size(),
                              PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr),
                pcre2_code_free);
    if (!code_)
      throw InputError("{}: '{}' is not a regular expression: {}, at byte {}. Correct it", where_,
                       excerpt(pattern), tokenizing::pcre2_message(error), offset);
  }

  // The first match, or its first group if it has one.
  std::optional<std::string_view> find(std::string_view text) const {
    const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
        pcre2_match_data_create_from_pattern(code_.get(), nullptr), pcre2_match_data_free);
    const int groups = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data()),
                                   text.size(), 0, 0, match.get(), nullptr);
    if (groups == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (groups < 0)
      throw RunError("{}: matching \"{}\" failed: {}. Write a pattern that backtracks less", where_,
                     excerpt(text), tokenizing::pcre2_message(groups));
    const size_t* span = pcre2_get_ovector_pointer(match.get());
    if (groups > 1 && span[2] != PCRE2_UNSET) span += 2;
    return text.substr(span[0], span[1] - span[0]);
  }

 private:
  std::shared_ptr<pcre2_code> code_;
  std::string where_;
};

// One entry of the list. It notes the keys that are asked for, so that any other can be refused.
class RewardEntry {
 public:
  RewardEntry(Json fields, std::string where) : fields_(std::move(fields)), where_(std::move(where)) {}

  Json raw(const std::string& key) {
    asked_.insert(key);
    return fields_.value(key, Json());
  }
  std::optional<std::string> text(const std::string& key) {
    const Json value = raw(key);
    if (value.is_structured()) refuse(key, "text");
    return answer_text(value);
  }
  std::optional<double> number(const std::string& key, double least = -INFINITY) {
    const Json value = raw(key);
    if (value.is_null()) return std::nullopt;
    if (!value.is_number() || !std::isfinite(value.get<double>()) || value < least)
      refuse(key, std::isfinite(least) ? fmt::format("a number of at least {}", least) : "a number");
    return value.get<double>();
  }
  bool flag(const std::string& key) {
    const Json value = raw(key);
    if (!value.is_null() && !value.is_boolean()) refuse(key, "true or false");
    return value == true;
  }
  std::vector<std::string> texts(const std::string& key) {
    std::vector<std::string> words;
    for (const Json& word : raw(key)) {
      if (word.is_structured() || word.is_null()) refuse(key, "a list of text");
      words.push_back(answer_text(word).value_or(""));
    }
    return words;
  }
  std::optional<Regex> regex(const std::string& key) {
    const std::optional<std::string> pattern = text(key);
    return pattern ? std::optional(Regex(*pattern, fmt::format("{}.{}", where_, key))) : std::nullopt;
  }

  [[noreturn]] void refuse(const std::string& key, std::string_view expected) const {
    throw InputError("{}.{} is {}: expected {}", where_, key,
                     fields_.contains(key) ? excerpt(dump_json(fields_[key])) : "missing", expected);
  }
  void refuse_other_keys() const {
    for (const auto& field : fields_.items()) {
      if (!asked_.contains(field.key()))
        throw InputError("{} has no key {}. Its keys are {}", where_, excerpt(field.key()),
                         join(std::vector(asked_.begin(), asked_.end())));
    }
  }

 private:
  Json fields_;
  std::string where_;
  std::set<std::string> asked_;
};

Reward scoring_each(std::function<double(const Problem&, const Attempt&)> score) {
  return {.score = [one = std::move(score)](const Problem& problem, std::span<const Attempt> attempts) {
    std::vector<double> scores;
    for (const Attempt& attempt : attempts) scores.push_back(one(problem, attempt));
    return scores;
  }};
}

enum class AnswerKind { kText, kNumber, kJson };

// A pattern may look for the tags of reasoning, so it is given all of the text.
std::optional<std::string_view> given_answer(const Attempt& attempt, const std::optional<Regex>& extract) {
  return extract ? extract->find(attempt.text) : attempt.answer();
}

// "$18" and "18 eggs" will do. A whole solution will not, as any of its numbers might be meant.
bool is_one_number(std::string_view answer) {
  return first_number(answer) && first_number(answer) == last_number(answer);
}

// For a reward that holds the completion's text to the row's answer, or to the entry's `column`.
Reward against_answer(RewardEntry& entry, AnswerKind kind,
                      std::function<double(const Attempt&, std::string_view)> compare) {
  const auto answer_of = [column = entry.text("column")](const Problem& problem) {
    if (column) return answer_text(Json::parse(problem.columns).value(*column, Json()));
    return problem.after_reasoning ? problem.after_reasoning : problem.answer;
  };
  Reward reward =
      scoring_each([answer_of, score = std::move(compare)](const Problem& problem, const Attempt& attempt) {
        return score(attempt, answer_of(problem).value_or(""));
      });
  reward.objection = [=](const Problem& problem) -> std::optional<std::string> {
    const std::optional<std::string> answer = answer_of(problem);
    if (!answer) {
      std::vector<std::string> columns;
      const Json row = Json::parse(problem.columns);
      for (const auto& column : row.items()) columns.push_back(excerpt(column.key()));
      return phrase("it has no answer. Its columns are {}. Name the right one as @data.completion_column",
                    join(columns));
    }
    if (kind == AnswerKind::kJson && !json_in(*answer))
      return fmt::format("its answer, \"{}\", is not JSON. Correct it, or judge by another measure",
                         excerpt(*answer));
    if (kind != AnswerKind::kNumber || is_one_number(gsm8k::final_answer(*answer))) return std::nullopt;
    return fmt::format(
        "its answer, \"{}\", is not a number and does not end in #### and one. Correct it, or judge by "
        "another measure",
        excerpt(*answer));
  };
  return reward;
}

Reward gsm8k_format(double (*score)(std::string_view)) {
  Reward reward =
      scoring_each([=](const Problem& /*problem*/, const Attempt& attempt) { return score(attempt.text); });
  reward.wants_gsm8k_format = true;
  return reward;
}

Reward gsm8k_answer(RewardEntry& entry, AnswerKind kind,
                    double (*score)(std::string_view, std::string_view)) {
  Reward reward = against_answer(entry, kind, [=](const Attempt& attempt, std::string_view answer) {
    return score(attempt.text, gsm8k::final_answer(answer));
  });
  reward.wants_gsm8k_format = true;
  reward.right_at = 1.5;
  return reward;
}

Reward exact_match(RewardEntry& entry) {
  const auto plain = [ignore_case = entry.flag("ignore_case")](std::string_view text) {
    return ignore_case ? ascii_lower(trim(text)) : std::string(trim(text));
  };
  Reward reward = against_answer(
      entry, AnswerKind::kText,
      [plain, extract = entry.regex("extract")](const Attempt& attempt, std::string_view answer) {
        const std::optional<std::string_view> given = given_answer(attempt, extract);
        return given &&
               (plain(*given) == plain(answer) || plain(*given) == plain(gsm8k::final_answer(answer)));
      });
  // Where the right answer is a call, it has no text to match.
  reward.score = [of_text = reward.score](const Problem& problem, std::span<const Attempt> attempts) {
    std::vector<double> scores = of_text(problem, attempts);
    for (size_t i = 0; i < scores.size() && !problem.calls.empty(); ++i)
      scores[i] = same_calls(problem.calls, attempts[i].tool_calls) ? 1 : 0;
    return scores;
  };
  reward.find_answer = [extract = entry.regex("extract")](const Attempt& attempt) {
    return given_answer(attempt, extract);
  };
  reward.right_at = 1;
  return reward;
}

// The share of the fields that are alike.
Reward json_match(RewardEntry& entry) {
  const auto find = [extract = entry.regex("extract")](const Attempt& attempt) {
    return given_answer(attempt, extract);
  };
  Reward reward =
      against_answer(entry, AnswerKind::kJson, [find](const Attempt& attempt, std::string_view answer) {
        const std::map<std::string, bool> fields =
            match_fields(*json_in(answer), json_in(find(attempt).value_or("")));
        const auto alike = std::ranges::count_if(fields, [](const auto& field) { return field.second; });
        return static_cast<double>(alike) / static_cast<double>(fields.size());
      });
  reward.find_answer = find;
  reward.right_at = 1;
  return reward;
}

Reward numeric_match(RewardEntry& entry) {
  const double tolerance = entry.number("tolerance", 0).value_or(0);
  Reward reward = against_answer(
      entry, AnswerKind::kNumber,
      [tolerance, extract = entry.regex("extract")](const Attempt& attempt, std::string_view answer) {
        const std::optional<double> given = last_number(given_answer(attempt, extract).value_or(""));
        return given && is_near(*given, first_number(gsm8k::final_answer(answer)).value_or(NAN), tolerance);
      });
  reward.right_at = 1;
  return reward;
}

Reward regex_match(RewardEntry& entry) {
  const std::optional<Regex> pattern = entry.regex("pattern");
  if (!pattern) entry.refuse("pattern", "a regular expression");
  return scoring_each([regex = *pattern](const Problem& /*problem*/, const Attempt& attempt) {
    return regex.find(attempt.text).has_value();
  });
}

Reward valid_json(RewardEntry& entry) {
  return scoring_each([keys = entry.texts("keys")](const Problem& /*problem*/, const Attempt& attempt) {
    const Json value = Json::parse(attempt.answer(), nullptr, false);
    return !value.is_discarded() &&
           std::ranges::all_of(keys, [&](const std::string& key) { return value.contains(key); });
  });
}

Reward tool_calls(RewardEntry& /*entry*/) {
  Reward reward = scoring_each([](const Problem& problem, const Attempt& attempt) {
    return same_calls(problem.calls, attempt.tool_calls);
  });
  reward.reads_calls = true;
  reward.right_at = 1;
  return reward;
}

int64_t length_in(const std::string& unit, const Attempt& attempt) {
  if (unit == "tokens") return attempt.own_tokens();
  if (unit == "characters")
    return std::ranges::count_if(attempt.text, [](char byte) { return (byte & 0xc0) != 0x80; });
  int64_t words = 0;
  bool after_space = true;
  for (const unsigned char byte : attempt.text)
    words += std::exchange(after_space, std::isspace(byte) != 0) && !after_space ? 1 : 0;
  return words;
}

// It falls off gently, so that a group which is all too long still has a best.
Reward length_within(RewardEntry& entry) {
  const std::string unit = entry.text("unit").value_or("tokens");
  if (unit != "tokens" && unit != "words" && unit != "characters")
    entry.refuse("unit", "tokens, words or characters");
  const double least = entry.number("min", 0).value_or(0);
  const double most = entry.number("max", std::max(least, 1.0)).value_or(INFINITY);
  if (least == 0 && std::isinf(most))
    entry.refuse("max", "a number, or one for min, as in {type: length, max: 50}");
  Reward reward = scoring_each([=](const Problem& /*problem*/, const Attempt& attempt) {
    const auto length = static_cast<double>(length_in(unit, attempt));
    return length < least ? length / least : length > most ? most / length : 1;
  });
  reward.reads_text = unit != "tokens";
  return reward;
}

Reward program(RewardEntry& entry) {
  std::vector<std::string> command = entry.texts("command");
  if (command.empty() || command.front().empty())
    entry.refuse("command", "a shell command, or a list of a program and its arguments");
  if (!entry.raw("command").is_array()) command = in_shell(command.front());
  return program_reward(command, entry.number("timeout_seconds", 0.01).value_or(60));
}

const std::map<std::string, Reward (*)(RewardEntry&)>& reward_kinds() {
  static const std::map<std::string, Reward (*)(RewardEntry&)> kKinds = {
      {"match_format_exactly",
       [](RewardEntry& /*entry*/) { return gsm8k_format(gsm8k::match_format_exactly); }},
      {"match_format_approximately",
       [](RewardEntry& /*entry*/) { return gsm8k_format(gsm8k::match_format_approximately); }},
      {"check_answer",
       [](RewardEntry& entry) { return gsm8k_answer(entry, AnswerKind::kText, gsm8k::check_answer); }},
      {"check_numbers",
       [](RewardEntry& entry) { return gsm8k_answer(entry, AnswerKind::kNumber, gsm8k::check_numbers); }},
      {"exact_match", exact_match},
      {"numeric_match", numeric_match},
      {"json_match", json_match},
      {"regex", regex_match},
      {"valid_json", valid_json},
      {"tool_calls", tool_calls},
      {"length", length_within},
      {"program", program}};
  return kKinds;
}

Reward make_reward(const Json& item, const std::string& where) {
  RewardEntry entry(item.is_object() ? item : Json{{"type", item}}, where);
  const std::optional<std::string> name = entry.text("name");
  const std::string type =
      entry.text("type").value_or(item.contains("command") ? "program" : name.value_or(""));
  const auto kind = reward_kinds().find(type);
  if (kind == reward_kinds().end()) {
    std::vector<std::string> types;
    for (const auto& known : reward_kinds()) types.push_back(known.first);
    const std::vector<std::string> nearest = nearest_names(type, types);
    throw InputError("{}: there is no reward of the type '{}'.{} The types are {}", where, excerpt(type),
                     nearest.empty() ? "" : " Did you mean " + nearest.front() + "?", join(types));
  }
  Reward reward = kind->second(entry);
  reward.name = name.value_or(type);
  reward.type = type;
  reward.options = item.is_object() ? item : Json::object();
  for (const char* common : {"name", "type", "weight", "right_at"}) reward.options.erase(common);
  reward.weight = entry.number("weight").value_or(1);
  if (const std::optional<double> right_at = entry.number("right_at")) reward.right_at = right_at;
  entry.refuse_other_keys();
  return reward;
}

}  // namespace

std::vector<Reward> make_rewards(const Json& list, const std::string& key) {
  if (list.empty())
    throw InputError("{} is empty, and GRPO learns only from rewards. Name one, as in {}=[exact_match]", key,
                     key);
  std::vector<Reward> rewards;
  for (const Json& item : list.is_array() ? list : Json::array({list})) {
    const std::string where = fmt::format("{}.{}", key, rewards.size());
    Reward reward = make_reward(item, where);
    if (std::ranges::count(rewards, reward.name, &Reward::name) > 0)
      throw InputError("{}: two rewards are named {}. Give each a `name` of its own", where,
                       excerpt(reward.name));
    rewards.push_back(std::move(reward));
  }
  return rewards;
}

}  // namespace burnish
