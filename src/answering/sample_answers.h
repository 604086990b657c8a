#pragma once

#include <string>
#include <vector>

#include "data/dataset.h"
#include "generate/generator.h"
#include "loading/loaded_model.h"

namespace burnish {

struct SampleAnswer {
  std::string prompt;
  std::string expected;
  std::string before;
  std::string after;
  std::vector<std::string> images;  // thumbnails, as data: URLs
};

// Of the first few pictures.
std::vector<std::string> thumbnails_of(const ImageRuns& images);

Json samples_to_json(const std::vector<SampleAnswer>& samples);
std::vector<SampleAnswer> samples_from_json(const Json& list);

// A few held-out rows, which the model answers greedily before training and after.
class SampleAnswers {
 public:
  // Takes none if the model has no tokenizer.
  SampleAnswers(LoadedModel& model, const Dataset& held_out, int64_t count);

  // None if there are no prompts. `longest` cuts them, for a plan.
  std::vector<GeneratorLimits> limits(int64_t longest = INT64_MAX) const;
  // With the model's answers as `after`.
  std::vector<SampleAnswer> generate(Device& device, const GeneratorLimits& limits,
                                     const JobCallbacks& callbacks) const;

 private:
  LoadedModel& model_;
  std::vector<Prompt> prompts_;
  std::vector<SampleAnswer> answers_;
};

}  // namespace burnish
