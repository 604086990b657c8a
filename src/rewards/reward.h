#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/problems.h"

namespace burnish {

// One completion of a problem. If it used tools, the text and the reasoning are those of its last turn.
struct Attempt {
  std::string text;  // without special tokens
  std::vector<TokenId> ids;
  bool was_cut = false;
  Json tool_calls = Json::array();  // looked for only where the problem has right ones
  std::string reasoning;            // that came in a channel of its own, and is not in the text
  size_t answer_start = 0;          // in the text, after any reasoning in tags
  Json details = Json::object();    // see Answer

  // Only where tools were at hand.
  Json messages;               // the model's turns, and the results between them
  std::vector<bool> is_given;  // of each id, whether it came with a result. Empty if none did
  int64_t calls = 0;
  int64_t failed_calls = 0;
  bool results_did_not_fit = false;  // so it ends with its call

  bool ran_out_of_room() const { return was_cut || results_did_not_fit; }
  int64_t own_tokens() const { return std::ssize(ids) - std::ranges::count(is_given, true); }
  // For a record of it: its details, its `reasoning_content` and its `messages`, where it has them.
  Json asides() const;
  std::string_view answer() const { return std::string_view(text).substr(answer_start); }
};

struct Trial {
  const Problem* problem = nullptr;
  std::vector<Attempt> attempts;
};

// The type that a run records for a function of its caller's, which nothing else can make again.
inline constexpr std::string_view kCallersReward = "python";

struct Reward {
  std::string name;
  std::string type;  // of a built-in one
  Json options;      // the keys that its type has of its own
  double weight = 1;
  std::optional<double> right_at;  // if set, a score of this or more counts as a right answer

  // A finite number for each attempt.
  std::function<std::vector<double>(const Problem&, std::span<const Attempt>)> score;
  // Optional, in place of that: for all the attempts of a step at once, in order. NaN abstains.
  std::function<std::vector<double>(std::span<const Trial>)> score_together;
  // Optional. Why a problem cannot be scored, if it cannot; asked of each before the run starts.
  std::function<std::optional<std::string>(const Problem&)> objection;
  // Of the matches: what they take for an attempt's answer, if it has one.
  std::function<std::optional<std::string_view>(const Attempt&)> find_answer;
  // Optional. Called before the first score, but not in a dry run. `cancelled` may be empty.
  std::function<void(const Log&, const std::function<bool()>& cancelled)> start;
  bool reads_text = true;
  bool reads_calls = false;  // so each turn with tool calls must be a problem
  bool wants_gsm8k_format = false;
};

// From `grpo.rewards`: a list of names, or of maps with a `type`. Errors start with `key`.
std::vector<Reward> make_rewards(const Json& list, const std::string& key);

// Throws an InputError that names the first row which a reward cannot score.
void check_problems(std::span<const Reward> rewards, std::span<const Problem> problems,
                    const DataSources& sources);

struct Judgement {
  std::vector<double> scores;  // of each reward, without its weight
  double total = 0;
  bool is_right = false;   // by any reward that tells
  size_t abstentions = 0;  // each has the score 0

  bool is_scored() const { return abstentions < scores.size(); }
};

// For each attempt.
std::vector<Judgement> judge_attempts(std::span<const Reward> rewards, const Problem& problem,
                                      std::span<const Attempt> attempts);
// For each attempt of each trial.
std::vector<std::vector<Judgement>> judge_trials(std::span<const Reward> rewards,
                                                 std::span<const Trial> trials);

}  // namespace burnish
