#pragma once

#include "answering/answer_rules.h"

namespace burnish {

// Answers prompts that are in memory, as many at once as fit. For several samples of one, repeat it.
// `listener`, which is optional, is told of every token, and ends that answer by returning false.
// Where the prompts are a part of a longer list, `first` is their place in it, which keys their samples.
std::vector<Answer> answer_prompts(LoadedModel& model, std::span<const Prompt> prompts,
                                   const AnswerOptions& options, const TokenListener& listener,
                                   const JobCallbacks& callbacks, int64_t first = 0);

}  // namespace burnish
