#pragma once

#include "base/log.h"
#include "data/options.h"

namespace burnish {

// A typed message, within the options' prompt template if that takes one column.
std::string as_trained_prompt(const std::string& text, const DataOptions& shaping, const Log& log = {});

}  // namespace burnish
