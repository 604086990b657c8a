#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/spill_file.h"
#include "data/example.h"

namespace burnish {

struct Tokens {
  std::vector<TokenId> ids;
  std::vector<TokenId> labels;
  ImageRuns images;
};

// All that is known of a stored example without reading its tokens.
struct StoredExample {
  uint64_t offset = 0;
  int64_t row = 0;
  RowKeys keys;
  uint32_t earlier_prompts = 0;  // how many of their keys follow its tokens
  uint32_t image_runs = 0;
  uint32_t bytes = 0;
  int32_t length = 0;
  int32_t target_count = 0;
  uint32_t first_target : 28 = 0;
  uint32_t mark : 3 = 0;
  uint32_t was_cut : 1 = 0;
};

// Examples on disk, at two or three bytes a token with its label. Threads may read it at once.
class TokenStore {
 public:
  TokenStore(SpillFile tokens, SpillFile index) : tokens_(std::move(tokens)), index_(std::move(index)) {}

  int64_t size() const { return static_cast<int64_t>(index_.size() / sizeof(StoredExample)); }
  void add(const Example& example);

  StoredExample at(int64_t position) const;
  Tokens read(int64_t position) const;
  // The same, but they stay in memory for as long as the store lasts.
  const Tokens& keep(int64_t position) const;
  // The keys of its row's prompt, and of the earlier turns'.
  std::vector<uint64_t> prompt_keys(int64_t position) const;

  // Its pictures lie elsewhere, so such a store lasts only for this process.
  // From which another store can be made, if it has no images.
  const SpillFile& tokens() const { return tokens_; }
  const SpillFile& index() const { return index_; }

 private:
  std::string describe_run(const ImageRun& run);

  SpillFile tokens_;
  SpillFile index_;  // a StoredExample each

  std::vector<std::shared_ptr<const PictureStore>> picture_stores_;
  mutable std::mutex mutex_;
  mutable std::string page_;  // of the index, for the walks over all of it
  mutable uint64_t page_offset_ = 0;
  mutable std::unordered_map<int64_t, Tokens> kept_;
};

}  // namespace burnish
