#include "commands/generate.h"

#include "answering/trained_prompt.h"

namespace burnish {
namespace {

GenerationDemand demand_of_prompt(LoadedModel& model, const Prompt& prompt, const AnswerRules& rules) {
  const int64_t tokens = prompt.size();
  if (const std::optional<std::string> refusal = rules.refusal(tokens)) throw InputError("{}", *refusal);
  ImageDemand images;
  images.add(prompt.images);
  model.expect_images(images);
  return GenerationDemand{.longest_prompt = tokens, .mean_prompt = tokens}.under(rules);
}

}  // namespace

Prompt encode_question(const LoadedModel& model, const Question& question, bool guess, const Log& log) {
  if (guess)
    return std::vector<TokenId>(question.prompt.size() + question.shaping.system.value_or("").size() + 1);
  DataOptions options = question.shaping;
  options.prompt_template.reset();
  const Question asked{as_trained_prompt(question.prompt, question.shaping, log), options, question.images};
  if (!question.images.empty() && !model.takes_images()) throw InputError("{}", model.why_no_images());
  return row_encoder(model.text(), model.spec().vocabulary, options)
      .encode_question(asked.to_json(), "prompt", fs::path())
      .examples.front()
      .prompt();
}

GenerationPlan dry_run_generate(LoadedModel& model, const GenerateOptions& options, const Log& log) {
  const Prompt prompt = encode_question(model, options.question, !model.text());
  return fit_generation(model, demand_of_prompt(model, prompt, AnswerRules(model, options.answer, log)),
                        true);
}

GenerateResult run_generate(LoadedModel& model, const GenerateOptions& options,
                            const JobCallbacks& callbacks) {
  const Prompt prompt = encode_question(model, options.question, false, callbacks.log);
  const AnswerRules rules(model, options.answer, callbacks.log);
  if (model.ranks().mesh().data_ranks() > 1)
    callbacks.log.warn("one prompt cannot be shared out, so dp and fsdp make it no faster. tp does");
  const GenerationPlan plan = fit_generation_and_load(model, demand_of_prompt(model, prompt, rules));
  Device device(model.backend(), plan.memory.job_bytes());
  Generator generator(device, model.model(), plan.limits);
  const Answer answer = answer_alone(generator, prompt, rules.generation.random(0), rules, callbacks);
  if (answer.finish == Finish::kNotYet) throw Cancelled();
  model.model().finish_walks();  // every data rank answers, and another's answer may be longer
  return {options.question, answer};
}

Json Question::to_json() const {
  Json row =
      shaping.system ? Json{{"system", *shaping.system}, {"prompt", prompt}} : Json{{"prompt", prompt}};
  if (!images.empty()) row["images"] = images;
  return row;
}

Json GenerateResult::to_json() const {
  Json json = question.to_json();
  json.update(answer.to_json());
  return json;
}

}  // namespace burnish
