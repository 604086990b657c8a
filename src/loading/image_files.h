#pragma once

#include "data/rows/row_images.h"
#include "hub/repository.h"
#include "text/tokenizer.h"

namespace burnish {

// A model's processor_config.json and preprocessor_config.json, and what they come to.
struct ImageFiles : ImageSupport {
  // Writes those files, with the bound that training has used, so that other programs size images alike.
  void save(const fs::path& folder) const;

  Json configs = Json::object();  // by the file's name
  std::optional<int64_t> trained_bound;
};

// Text needs none of this, so a fault only leaves the processor out, and says why.
ImageFiles read_image_files(Repository& model, const Tokenizer& tokenizer);

}  // namespace burnish
