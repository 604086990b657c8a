#pragma once

// The README.md of an adapter or an export. It is made to be published, so it has no paths, rows or commands.

#include <string>

#include "base/files.h"
#include "base/json.h"

namespace burnish {

inline constexpr const char* kModelCardFile = "README.md";

// A model or a data set as a card may name it: {"name", "on_hub"}. Of a path, only the last part.
Json public_name(const std::string& source, bool is_local);

// The `training` in a folder's notes: an entry for each run that made its weights, the earliest first.
// loop/training_record.h makes them.
Json read_training_records(const fs::path& folder);

struct CardSubject {
  enum class Form : uint8_t { kAdapter, kModel, kGguf, kGgufAdapter };

  Form form = Form::kAdapter;
  Json base;             // a public_name
  bool is_tuned = true;  // and not only its base in another format
  Json training = Json::array();
};

std::string model_card(const CardSubject& subject);

// Whether the text is a card just as it was written, and so may be replaced.
bool is_unedited_card(std::string_view text);

}  // namespace burnish
