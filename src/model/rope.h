#pragma once

#include "base/log.h"
#include "model/json_fields.h"
#include "model/spec.h"

namespace burnish {

struct RopeDefaults {
  double theta = 0;
  int64_t original_context = 0;      // set at the config's top level, where it overrides the scaling's; or 0
  double rotary_fraction = 1;        // of each head
  bool may_be_partial = false;       // whether the family allows a fraction below 1
  bool may_be_proportional = false;  // whether it knows Gemma 4's type
  bool yarn_means_longrope = false;  // early Phi-3 configs call it so
};

// `scaling` is a config's rope_parameters or rope_scaling, and may be empty.
RopeSpec read_rope(const JsonFields& scaling, const RopeDefaults& defaults, int64_t head_size,
                   int64_t context_length, const Log& log);

}  // namespace burnish
