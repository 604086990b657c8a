#pragma once

#include <algorithm>
#include <cstdint>

#include "device/batch.h"

namespace burnish {

// What decides a Generator's memory and speed. None of it changes a completion that has room to end.
struct GeneratorLimits {
  int64_t sequences = 1;        // at once
  int64_t sequence_tokens = 0;  // the longest prompt and its completion
  int64_t pass_tokens = 0;      // longer prompts are read in several passes
  int64_t cache_tokens = 0;     // of all sequences together; 0 has room for each at its longest

  int64_t sequence_pages() const { return divide_up(sequence_tokens, kPageTokens); }
  // One sequence always fits, so the oldest can always go on.
  int64_t cache_pages() const {
    if (cache_tokens == 0) return sequences * sequence_pages();
    return std::max(sequence_pages(), divide_up(cache_tokens, kPageTokens));
  }
  // A tile goes through the tower whole, so a pass has room for its tokens beside one of each answer.
  GeneratorLimits with_room_for_tile(int64_t tokens) const {
    GeneratorLimits wider = *this;
    if (tokens > 0) wider.pass_tokens = std::max(pass_tokens, tokens + sequences);
    return wider;
  }
};

}  // namespace burnish
