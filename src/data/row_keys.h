#pragma once

// Rows are known by hashes of their content, never by their place in a file. Runs store them, so they are
// part of a format.

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "base/token.h"

namespace burnish {

struct RowKeys {
  uint64_t prompt = 0;   // of what the row asks, in whatever form. Of plain text, all of it
  uint64_t content = 0;  // of the row as it was read, whatever keys shape it
  uint64_t tokens = 0;   // of the ids that ask for its last answer, by which rows of ids are matched to text
};

uint64_t content_key(const Json& row);
// The same as that of one message of the user's.
uint64_t prompt_key(std::string_view text);
// A key for the prompt of each turn of the assistant, with one that is still to come. The last is the row's.
// `usual_system` is left out, since it is the run's and not the row's.
std::vector<uint64_t> prompt_keys(const Json& messages, const Json& tools,
                                  const std::optional<std::string>& usual_system);
// A key for the ids before each trained stretch. None if the only stretch starts the sequence.
std::vector<uint64_t> prompt_keys(std::span<const TokenId> ids, std::span<const TokenId> labels);
uint64_t sequence_key(std::span<const TokenId> ids);

// Visits rows once each, in order.
using RowWalk = std::function<void(const std::function<void(int64_t row, const RowKeys& keys)>&)>;

// Visits the keys of all the prompts that training shows the model. A key may come more than once.
using PromptWalk = std::function<void(const std::function<void(uint64_t key)>&)>;

class KeySet {
 public:
  KeySet() = default;
  explicit KeySet(std::vector<uint64_t> keys);
  // Eight bytes a key. A file that does not exist has none.
  static KeySet read(const fs::path& file);

  bool contains(uint64_t key) const;
  bool has_prompt_of(const RowKeys& row) const { return contains(row.prompt) || contains(row.tokens); }
  // Writes these, and `more`.
  void write(const fs::path& file, const PromptWalk& more) const;

 private:
  std::vector<uint64_t> keys_;  // ascending
};

}  // namespace burnish
