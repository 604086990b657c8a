#include "answering/answer_prompts.h"

#include "answering/generation_plan.h"

namespace burnish {
namespace {

GenerationDemand demand_of_prompts(std::span<const Prompt> prompts, const AnswerRules& rules,
                                   int64_t vocabulary) {
  GenerationDemand demand{.answers = std::ssize(prompts)};
  int64_t tokens = 0;
  for (size_t i = 0; i < prompts.size(); ++i) {
    const int64_t length = std::ssize(prompts[i]);
    if (length == 0) throw InputError("prompt {} has no tokens. Give it at least one", i + 1);
    if (const std::optional<std::string> refusal = rules.refusal(length))
      throw InputError("prompt {}: {}", i + 1, *refusal);
    for (const TokenId id : prompts[i].ids) {
      if (id >= 0 && id < vocabulary) continue;
      throw InputError(
          "prompt {}: {} is outside the model's vocabulary of {} tokens. Use the model's tokenizer", i + 1,
          id, vocabulary);
    }
    demand.longest_prompt = std::max(demand.longest_prompt, length);
    tokens += length;
  }
  demand.mean_prompt = divide_up(tokens, demand.answers);
  return demand.under(rules);
}

}  // namespace

std::vector<Answer> answer_prompts(LoadedModel& model, std::span<const Prompt> prompts,
                                   const AnswerOptions& options, const TokenListener& listener,
                                   const JobCallbacks& callbacks, int64_t first) {
  if (prompts.empty()) return {};
  const AnswerRules rules(model, options, callbacks.log);
  ImageDemand images;
  for (const Prompt& prompt : prompts) images.add(prompt.images);
  model.expect_images(images);
  const GenerationPlan plan =
      fit_generation_and_load(model, demand_of_prompts(prompts, rules, model.spec().vocabulary));
  Device device(model.backend(), plan.memory.job_bytes());
  Generator generator(device, model.model(), plan.limits);
  std::vector<AnswerBuilder> builders;
  builders.reserve(prompts.size());
  while (builders.size() < prompts.size() || generator.size() > 0) {
    for (int64_t i = std::ssize(builders);
         i < std::ssize(prompts) && generator.size() < plan.limits.sequences; ++i)
      builders.push_back(rules.start(generator, i, prompts[i], rules.generation.random(first + i)));
    callbacks.stop_if_cancelled();
    for (Draw draw : generator.step()) {
      if (listener && !listener(draw.id, draw.token)) draw.finish = Finish::kStop;
      builders[draw.id].push(draw);
      if (builders[draw.id].is_finished()) generator.remove(draw.id);
    }
  }
  std::vector<Answer> answers;
  answers.reserve(builders.size());
  for (const AnswerBuilder& builder : builders) answers.push_back(rules.completed(builder.answer()));
  return answers;
}

}  // namespace burnish
