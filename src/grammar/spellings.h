#pragma once

#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace burnish::grammar {

// The bytes of each ordinary token, sorted, so that tokens with a common start are judged together.
struct Spellings {
  struct Entry {
    TokenId token = 0;
    uint32_t shared = 0;  // of its bytes, with the entry before
    std::string bytes;
  };

  explicit Spellings(const Tokenizer& tokenizer);
  // By id. A token that is never to be drawn has none.
  explicit Spellings(std::vector<std::string> bytes);

  std::vector<Entry> sorted;
  std::vector<int32_t> places;  // by id: in `sorted`, or -1
  size_t longest = 0;
};

}  // namespace burnish::grammar
