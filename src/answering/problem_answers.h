#pragma once

#include "answering/episode.h"

namespace burnish {

struct AttemptRequest {
  std::vector<const Problem*> problems;
  int64_t samples = 1;  // of each
  uint64_t round = 0;   // a row that is met again gets other random numbers in another round
  Toolbox toolbox;
};

// Answers with an idle generator, keeping its batch full, and passes on each problem's attempts in order.
// `progress` gets the share done after each pass, and may throw to cancel.
void attempt_problems(Generator& generator, const AnswerRules& rules, const AttemptRequest& request,
                      const std::function<void(double)>& progress,
                      const std::function<void(const Problem&, std::span<const Attempt>)>& visit);

struct JudgedTrial {
  Trial trial;
  std::vector<Judgement> judgements;  // of each attempt
};

// Deals the problems to the data ranks. Each answers its own, and then has `judge` score them. Every rank
// gets them all, in order.
using TrialJudge = std::function<std::vector<std::vector<Judgement>>(std::span<const Trial>)>;
std::vector<JudgedTrial> try_problems(const Model& model, Generator& generator, const AnswerRules& rules,
                                      const AttemptRequest& request,
                                      const std::function<void(double)>& progress, const TrialJudge& judge);

// Takes out the problems whose prompts are over the rules' limit, and warns of them: a cut would go through
// the template. Returns their number. If a source has none left, that is an InputError.
int64_t drop_long_prompts(std::vector<Problem>& problems, const AnswerRules& rules,
                          const DataSources& sources, const Log& log);

}  // namespace burnish
