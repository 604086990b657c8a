#pragma once

#include "loading/loaded_model.h"

namespace burnish::python {

// Its ids, and the files of its images.
using GivenPrompt = std::pair<std::vector<TokenId>, std::vector<fs::path>>;

// A model outlives its jobs. While this lives it expects one job's images, and then it forgets them, unless
// that job ran within another's callback.
class JobImages {
 public:
  explicit JobImages(LoadedModel& model, std::optional<int64_t> most_tokens = std::nullopt)
      : model_(model), most_tokens_(most_tokens), is_within_another_(model.image_demand()) {}
  ~JobImages();

  Prompt read(const GivenPrompt& given);

 private:
  LoadedModel& model_;
  std::optional<int64_t> most_tokens_;
  bool is_within_another_;
};

}  // namespace burnish::python
