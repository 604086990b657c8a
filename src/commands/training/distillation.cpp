#include "commands/training/distillation.h"

#include <numeric>

#include "answering/generation_plan.h"
#include "answering/problem_answers.h"
#include "commands/training/distill.h"
#include "config/library.h"

namespace burnish {
namespace {

// As `model=` takes it: a preset comes before a folder of the same name.
std::string name_of_teacher(const std::string& given) {
  const ConfigRequest request = config_request(kDistillCommand);
  ConfigLibrary library(request);
  const std::vector<std::string> presets = library.options("model");
  const ConfigValue* name = std::ranges::count(presets, given) > 0
                                ? library.find("model/" + given)->content.child("name")
                                : nullptr;
  return name != nullptr ? name->text : given;
}

std::unique_ptr<LoadedModel> open_teacher(const LoadedModel& student, const DistillOptions& options) try {
  if (options.loaded_teacher != nullptr) return nullptr;
  if (!options.teacher)
    throw InputError(
        "there is none. Give teacher=MODEL: a preset, a folder, an adapter or a name on the hub");
  ModelSource source{.name = name_of_teacher(*options.teacher),
                     .revision = options.teacher_revision,
                     .adapter_is_settled = true,
                     .announces_plain_template = false};
  const fs::path given = source.name;
  if (is_there(given / kMetricsFile) && is_there(given / "model/config.json")) source.name = given / "model";
  bool quantize = options.quantizes_teacher;
  for (const fs::path& folder : {given, given / "adapter"}) {
    if (!is_there(folder / "adapter_config.json") || is_there(given / "config.json") || source.adapter)
      continue;
    const AdapterBase base = read_adapter_base(folder);
    source.name = base.model.name;
    source.revision = base.model.revision.value_or(source.revision);
    source.adapter = folder;
    quantize = quantize || base.quantized;
  }
  return std::make_unique<LoadedModel>(std::move(source), quantize, student);
} catch (const InputError& error) {
  throw InputError("the teacher: {}", error.what());
}

// The student's table may have more rows than the teacher's. An answer ends at such an id, and any other
// stands for it: the last token is never read, and only marks a place where the two are compared.
void add_answer(std::span<const TokenId> answer, int64_t vocabulary, std::vector<TokenId>& ids,
                std::vector<TokenId>& labels) {
  for (const TokenId id : answer) {
    labels.push_back(ids.emplace_back(std::min<TokenId>(id, vocabulary - 1)));
    if (id >= vocabulary) break;
  }
}

struct RowLengths {
  int64_t longest_answered = 0;
  int64_t longest_prompt = 0;  // of any row, since a few are answered for the report
  bool has_unanswered = false;
};

TrainingDemand demand_for(const LoadedModel& model, const RowLengths& lengths, int64_t rows,
                          int64_t new_tokens, const std::function<void(TrainingDemand&)>& complete) {
  const int64_t sampled = std::min(lengths.longest_prompt + new_tokens, model.spec().context_length);
  const int64_t longest = std::max(lengths.longest_answered, lengths.has_unanswered ? sampled : 0);
  const bool samples_are_longest = longest > lengths.longest_answered;
  TrainingDemand demand{
      .bounds = {longest, rows * longest},
      .length_key = samples_are_longest ? "generation.max_generation_steps" : "data.max_length",
      .length = samples_are_longest ? new_tokens : longest};
  demand.shortened = [=, &model](int64_t length) {
    const RowLengths cut{length, std::min(length, lengths.longest_prompt), lengths.has_unanswered};
    return demand_for(model, samples_are_longest ? lengths : cut, rows,
                      samples_are_longest ? length : new_tokens, complete);
  };
  complete(demand);
  constexpr int64_t kLeastBatch = 8;  // for the held-out prompts
  if (lengths.has_unanswered)
    demand.generators = generator_choices(
        model, {std::max(rows, kLeastBatch), lengths.longest_prompt, lengths.longest_prompt, new_tokens});
  return demand;
}

}  // namespace

void declare_distill_keys(Keys& key, DistillOptions& distill) {
  key("teacher", path(distill.teacher),
      "the model to learn from: a preset, a name on the hub, a folder, an adapter or a run");
  key("distill.teacher_revision", or_null(distill.teacher_revision),
      "the teacher's branch, tag or commit on the hub");
  key("distill.teacher_quantization",
      or_null(one_of(distill.quantizes_teacher, {{"none", false}, {"nf4", true}})),
      "`none`, or `nf4` to keep the teacher in 4 bits");
  key("distill.beta", shown_whole(number(distill.divergence.beta, 0, 1)),
      "0 is KL(teacher, student), 1 the reverse, and values between a Jensen-Shannon divergence",
      kFixedInRun);
  key("distill.temperature", shown_whole(number(distill.divergence.temperature, 1e-3, 1e3)),
      "softmax temperature of both teacher and student", kFixedInRun);
  key("distill.on_policy", distill.on_policy,
      "train on answers that the student samples; `auto`: only for rows that have no answer", kFixedInRun);
}

void keep_teacher(const DistillOptions& options, Json& config) {
  if (options.teacher && name_of_teacher(*options.teacher) == *options.teacher && is_there(*options.teacher))
    config["teacher"] = fs::absolute(*options.teacher).lexically_normal().string();
}

Distillation::Distillation(LoadedModel& student, const DistillOptions& options, const AnswerOptions& sampling,
                           const Log& log)
    : student_(student),
      own_teacher_(open_teacher(student, options)),
      taught_(student, own_teacher_ ? *own_teacher_ : *options.loaded_teacher, options.divergence),
      rules_(student, sampling, log),
      may_sample_(options.on_policy != false) {}

TrainingDemand Distillation::demand(std::initializer_list<const Dataset*> all, int64_t rows,
                                    const std::function<void(TrainingDemand&)>& complete) const {
  constexpr int64_t kFirstWords = 32;  // from which plain text is continued
  RowLengths lengths{.longest_prompt = kFirstWords};
  for (const Dataset* dataset : all) {
    for (int64_t i = 0; i < dataset->size(); ++i) {
      const bool is_unanswered = dataset->mark(i) == Mark::kUnanswered;
      if (const auto refusal = is_unanswered ? rules_.refusal(dataset->length(i)) : std::nullopt)
        throw InputError("row {}: {}", dataset->row(i), *refusal);
      lengths.has_unanswered = lengths.has_unanswered || is_unanswered;
      lengths.longest_answered = std::max(lengths.longest_answered, dataset->length(i));
      lengths.longest_prompt = std::max(lengths.longest_prompt, dataset->first_target(i));
    }
  }
  return demand_for(student_, lengths, rows, rules_.generation.max_new_tokens, complete);
}

TrainingDemand Distillation::guess_demand(int64_t length, int64_t rows,
                                          const std::function<void(TrainingDemand&)>& complete) const {
  return demand_for(student_, {length, length, may_sample_}, rows, rules_.generation.max_new_tokens,
                    complete);
}

Dataset Distillation::answer(Device& device, const GeneratorLimits& limits, const Dataset& dataset,
                             std::span<const int64_t> examples, uint64_t round,
                             const std::function<void(double)>& progress) const {
  std::vector<Problem> problems;
  for (const int64_t example : examples) {
    if (dataset.mark(example) != Mark::kUnanswered) continue;
    Tokens tokens = dataset.read(example);
    problems.push_back({dataset.row(example), {std::move(tokens.ids), std::move(tokens.images)}});
  }
  if (problems.empty()) return dataset.select(examples);
  AttemptRequest request{.round = round};
  for (const Problem& problem : problems) request.problems.push_back(&problem);
  const auto scope = device.scope();
  Generator generator(device, student_.model(), limits);
  const std::vector<JudgedTrial> trials =
      try_problems(student_.model(), generator, rules_, request, progress,
                   [](std::span<const Trial> own) { return judge_trials({}, own); });

  Dataset answered;
  for (auto next = trials.begin(); const int64_t example : examples) {
    auto [ids, labels, images] = dataset.read(example);
    if (dataset.mark(example) == Mark::kUnanswered)
      add_answer(next++->trial.attempts.front().ids, student_.vocabulary(), ids, labels);
    answered.add({.ids = std::move(ids),
                  .labels = std::move(labels),
                  .row = dataset.row(example),
                  .images = std::move(images)});
  }
  return answered;
}

Dataset Distillation::answer_all(Device& device, const GeneratorLimits& limits, const Dataset& dataset,
                                 const std::function<void(double)>& progress) const {
  std::vector<int64_t> all(dataset.size());
  std::iota(all.begin(), all.end(), 0);
  return answer(device, limits, dataset, all, 0, progress);
}

}  // namespace burnish
