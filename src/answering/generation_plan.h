#pragma once

#include "answering/answer_rules.h"
#include "loading/memory_plan.h"

namespace burnish {

// What a job that generates must find room for, and what the user has settled.
struct GenerationDemand {
  int64_t answers = 1;  // of all the ranks
  int64_t longest_prompt = 1;
  int64_t mean_prompt = 1;
  int64_t new_tokens = 1;
  std::optional<int64_t> batch_size;
  int64_t spare_sequences = 0;  // that the cache should keep besides, if there is room
  int64_t row_bytes = 0;        // of an input row, on average
  int64_t choices = 0;          // that each answer scores
  bool reads_logits = false;    // on the host
  // With a value, sequences of the base, the model's adapter and these others run side by side.
  std::optional<std::vector<AdapterSpec>> other_adapters;

  // With what the rules say of answers.
  GenerationDemand under(const AnswerRules& rules) const;
};

struct GenerationPlan {
  int64_t parameters = 0;
  std::string device;
  Mesh mesh;
  GeneratorLimits limits;
  MemoryPlan memory;
  std::optional<std::string> shortfall;  // if nothing fits; the plan is then the smallest
  ImageDemand images;

  Json to_json() const;
};

// Answers are written in order, so those that end early wait. This many for each sequence of the batch keep
// it full behind an answer that is ten times as long as most.
inline constexpr int64_t kWaitingAnswers = 16;

// The limits that would serve, fastest first.
std::vector<GeneratorLimits> generator_choices(const LoadedModel& model, const GenerationDemand& demand);

// Dry-runs a generator under one set of limits after another, fastest first, and takes the first that fits.
GenerationPlan fit_generation(const LoadedModel& model, const GenerationDemand& demand, bool dry_run);

// For a job whose prompts are not known yet: halves `length` down to `shortest`, until its demand fits. Where
// the model takes images it expects them, in the size of any of the `shapings`, unless text alone is all that
// fits. Nothing if no length does.
std::optional<int64_t> longest_that_fits(LoadedModel& model, std::span<const DataOptions> shapings,
                                         int64_t length, int64_t shortest,
                                         const std::function<GenerationDemand(int64_t)>& demand_of,
                                         bool dry_run, const Log& log);
// Why such a job cannot take a prompt's images, if it cannot.
std::optional<std::string> refusal_of_images(const LoadedModel& model, const Prompt& prompt);

// Fits the job and then loads the model, or throws a ResourceError with as little downloaded as can be.
GenerationPlan fit_generation_and_load(LoadedModel& model, const GenerationDemand& demand);

}  // namespace burnish
