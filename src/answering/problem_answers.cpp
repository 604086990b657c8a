#include "answering/problem_answers.h"

#include <algorithm>
#include <deque>

#include "answering/generation_plan.h"
#include "data/reading_report.h"

namespace burnish {
namespace {

// Of an attempt and its judgement, for other ranks.
auto fields_of(auto& attempt, auto& judgement) {
  return std::tie(attempt.text, attempt.ids, attempt.was_cut, attempt.tool_calls, attempt.reasoning,
                  attempt.answer_start, attempt.details, attempt.messages, attempt.is_given, attempt.calls,
                  attempt.failed_calls, attempt.results_did_not_fit, judgement.scores, judgement.total,
                  judgement.is_right, judgement.abstentions);
}

Json trial_to_json(size_t place, const Trial& trial, std::span<const Judgement> judgements) {
  Json attempts = Json::array();
  for (size_t i = 0; i < judgements.size(); ++i)
    attempts.push_back(std::apply([](const auto&... field) { return Json::array({Json(field)...}); },
                                  fields_of(trial.attempts[i], judgements[i])));
  return {{"place", place}, {"attempts", attempts}};
}

JudgedTrial trial_from_json(const Problem* problem, const Json& attempts) {
  JudgedTrial judged{{problem}};
  for (const Json& one : attempts) {
    auto next = one.begin();
    std::apply([&]<typename... Field>(Field&... field) { ((field = next++->get<Field>()), ...); },
               fields_of(judged.trial.attempts.emplace_back(), judged.judgements.emplace_back()));
  }
  return judged;
}

// The parts of a layer must go on from the same result, so only the first of them calls the tool.
Toolbox called_once(Toolbox toolbox, const Ranks& ranks) {
  if (!toolbox.call || ranks.mesh().tp == 1) return toolbox;
  toolbox.call = [&ranks, call = toolbox.call](const Problem& problem, const Json& function) {
    const ToolResult own = ranks.part() == 0 ? call(problem, function) : ToolResult();
    const std::vector<int32_t> head =
        ranks.from_first_part({static_cast<int32_t>(own.content.size()), own.failed ? 1 : 0});
    std::vector<int32_t> bytes(own.content.begin(), own.content.end());
    bytes.resize(head[0]);
    bytes = ranks.from_first_part(std::move(bytes));
    return ToolResult{{bytes.begin(), bytes.end()}, head[1] != 0};
  };
  return toolbox;
}

int64_t drop_long_prompts_of(std::vector<Problem>& problems, const AnswerRules& rules, size_t source,
                             const std::string& dataset, const Log& log) {
  RowTally rows;
  int64_t longest = 0;
  std::erase_if(problems, [&](const Problem& problem) {
    if (problem.source != source || !rules.refusal(std::ssize(problem.prompt))) return false;
    longest = std::max(longest, std::ssize(problem.prompt));
    rows.add(problem.row_in_source);
    return true;
  });
  if (rows.count() == 0) return 0;
  const std::string remedy =
      longest < rules.context
          ? phrase("@generation.max_prompt_length={} keeps them all", longest)
          : fmt::format("The longest has {}, and the model's context is {}, so shorten it", longest,
                        rules.context);
  if (std::ranges::count(problems, source, &Problem::source) == 0)
    throw InputError("{}: every prompt is over the limit of {} tokens. {}", dataset, rules.longest_prompt,
                     remedy);
  log.warn("{}: {} left out, with a prompt over the limit of {} tokens. {}", dataset, rows.describe(),
           rules.longest_prompt, remedy);
  return rows.count();
}

}  // namespace

void attempt_problems(Generator& generator, const AnswerRules& rules, const AttemptRequest& request,
                      const std::function<void(double)>& progress,
                      const std::function<void(const Problem&, std::span<const Attempt>)>& visit) {
  const int64_t total = std::ssize(request.problems) * request.samples;
  const int64_t batch = generator.limits().sequences;
  std::deque<Episode> open;  // of the sequences from `passed` on
  int64_t passed = 0;
  int64_t finished = 0;
  const auto front_is_whole = [&] {
    return std::ssize(open) >= request.samples &&
           std::all_of(open.begin(), open.begin() + request.samples, std::mem_fn(&Episode::is_finished));
  };
  while (passed < total) {
    const int64_t end = std::min(total, passed + std::max(request.samples, batch * kWaitingAnswers));
    for (int64_t id = passed + std::ssize(open); id < end && generator.size() < batch; ++id) {
      const Problem& problem = *request.problems[id / request.samples];
      open.emplace_back(generator, id, problem, rules, request.toolbox,
                        rules.generation.random(problem.row, id % request.samples).fork(request.round));
    }
    for (const Draw& draw : generator.step()) {
      open[draw.id - passed].push(draw);
      finished += open[draw.id - passed].is_finished() ? 1 : 0;
    }
    for (; front_is_whole(); passed += request.samples) {
      const Problem& problem = *request.problems[passed / request.samples];
      std::vector<Attempt> attempts;
      for (; std::ssize(attempts) < request.samples; open.pop_front())
        attempts.push_back(open.front().attempt());
      visit(problem, attempts);
    }
    progress(static_cast<double>(finished) / total);
  }
}

std::vector<JudgedTrial> try_problems(const Model& model, Generator& generator, const AnswerRules& rules,
                                      const AttemptRequest& request,
                                      const std::function<void(double)>& progress, const TrialJudge& judge) {
  std::vector<int64_t> costs;  // an answer's length is not known yet
  costs.reserve(request.problems.size());
  for (const Problem* problem : request.problems)
    costs.push_back(std::ssize(problem->prompt) + request.samples * rules.generation.max_new_tokens);
  const std::vector<size_t> places = model.ranks().share_of(costs);
  AttemptRequest own{.samples = request.samples,
                     .round = request.round,
                     .toolbox = called_once(request.toolbox, model.ranks())};
  for (const size_t place : places) own.problems.push_back(request.problems[place]);

  std::vector<Trial> trials;
  Json found = Json::array();  // or the message that the model has diverged, which all must act on alike
  try {
    attempt_problems(generator, rules, own, progress,
                     [&](const Problem& problem, std::span<const Attempt> attempts) {
                       trials.push_back({&problem, {attempts.begin(), attempts.end()}});
                     });
  } catch (const NonFiniteLogits& error) {
    found = error.what();
    trials.clear();
  }
  model.finish_walks();  // so that no rank waits for weights while another judges
  if (!trials.empty()) {
    const std::vector<std::vector<Judgement>> judgements = judge(trials);
    for (size_t i = 0; i < trials.size(); ++i)
      found.push_back(trial_to_json(places[i], trials[i], judgements[i]));
  }

  std::vector<JudgedTrial> all(request.problems.size());
  for (const Json& theirs : model.pool(found)) {
    if (theirs.is_string()) throw NonFiniteLogits("{}", theirs.get<std::string>());
    for (const Json& one : theirs) {
      const size_t place = one["place"];
      all[place] = trial_from_json(request.problems[place], one["attempts"]);
    }
  }
  return all;
}

int64_t drop_long_prompts(std::vector<Problem>& problems, const AnswerRules& rules,
                          const DataSources& sources, const Log& log) {
  int64_t dropped = 0;
  for (size_t i = 0; i < sources.size(); ++i)
    dropped += drop_long_prompts_of(problems, rules, i, sources[i].dataset, log);
  return dropped;
}

}  // namespace burnish
