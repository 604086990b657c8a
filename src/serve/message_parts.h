#pragma once

#include <string>
#include <vector>

#include "text/chat/reasoning.h"

namespace burnish::serve {

// Sorts an answer's text, as it comes, into reasoning and content. Each part only ever grows: what may be the
// start of a tag or of a tool call is held back.
struct MessageSplitter {
  struct Parts {
    std::string_view reasoning;
    std::string_view content;
    bool has_preamble = false;  // of tags or headers, before the content
    bool is_reasoning = false;  // still
  };

  // `has_calls` is known only of a whole text. Without any, what looked like one is content after all.
  Parts split(std::string_view text, bool is_whole, bool has_calls = false) const;

  ReasoningTags tags;
  bool starts_in_reasoning = false;
  std::vector<std::string> starts_of_calls;  // none without tools
};

}  // namespace burnish::serve
