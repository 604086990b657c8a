#include "rewards/program.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "rewards/child_process.h"

namespace burnish {
namespace {

std::string request_for(const Problem& problem, std::span<const Attempt> attempts) {
  Json request = {
      {"row", problem.row}, {"prompt", problem.question}, {"answer", value_or_null(problem.answer)}};
  for (const Attempt& attempt : attempts) {
    request["completions"].push_back(attempt.text);
    request["completion_ids"].push_back(attempt.ids);
    if (!attempt.messages.is_null()) request["messages"].push_back(attempt.messages);
  }
  if (!std::ranges::all_of(attempts, [](const Attempt& one) { return one.reasoning.empty(); })) {
    for (const Attempt& attempt : attempts) request["reasoning_content"].push_back(attempt.reasoning);
  }
  request["columns"] = Json::parse(problem.columns);
  return dump_json_line(request) + "\n";
}

// NaN is not JSON, and where a language writes it as null, that is no number either.
std::optional<std::vector<double>> scores_in(const std::string& line, size_t count) {
  const Json list = Json::parse(line, nullptr, false);
  if (!list.is_array() || list.size() != count) return std::nullopt;
  std::vector<double> scores;
  for (const Json& score : list) {
    if (!score.is_number() && !score.is_boolean()) return std::nullopt;
    scores.push_back(score.is_boolean() ? (score == true ? 1 : 0) : score.get<double>());
  }
  return scores;
}

struct RewardProgram {
  std::vector<std::string> command;
  double timeout_seconds = 0;
  Log log;
  std::function<bool()> cancelled;
  std::unique_ptr<ChildProcess> process;

  std::vector<double> score(const Problem& problem, std::span<const Attempt> attempts) const {
    ChildProcess::Reply reply = process->ask(request_for(problem, attempts), timeout_seconds, cancelled);
    const std::string name = describe_command(command);
    if (const auto scores = reply.failure.empty() ? scores_in(reply.line, attempts.size()) : std::nullopt) {
      if (!trim(reply.errors).empty()) log.info("{}: {}", name, trim(reply.errors));
      return *scores;
    }
    if (reply.failure.empty()) {
      reply.failure = fmt::format(
          "replied {} where a list of {} was expected. Return one for each completion, and print anything "
          "else to stderr",
          excerpt(reply.line.empty() ? "an empty line" : reply.line, 200),
          counted(std::ssize(attempts), "finite number"));
    }
    throw PrivateError(
        fmt::format("a reward program failed on row {}. Its output was shown, and is not kept here",
                    problem.row),
        fmt::format("on row {} (\"{}\"), the reward program `{}` {}. {}", problem.row,
                    excerpt(problem.question), name, reply.failure, reply.describe_errors()));
  }
};

}  // namespace

Reward program_reward(const std::vector<std::string>& command, double timeout_seconds) {
  const auto program = std::make_shared<RewardProgram>(RewardProgram{command, timeout_seconds});
  return {.score = [program](const Problem& problem,
                             std::span<const Attempt> attempts) { return program->score(problem, attempts); },
          .start =
              [program](const Log& log, const std::function<bool()>& cancelled) {
                program->log = log;
                program->cancelled = cancelled;
                program->process = std::make_unique<ChildProcess>(program->command);
              },
          .reads_text = false};
}

}  // namespace burnish
