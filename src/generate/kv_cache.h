#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "generate/limits.h"
#include "generate/page_pool.h"
#include "generate/state_cache.h"
#include "model/pass.h"

namespace burnish {

// A sequence's pages in one pool, by position / kPageTokens.
struct PageTable {
  std::vector<int32_t> pages;
  int64_t first = 0;  // the entries before it have left the window, and mean nothing
};

// The part of the cache that one sequence holds.
struct CacheHolding {
  int64_t tokens = 0;
  std::vector<PageName> names;       // the root, and then each full page's
  std::vector<PageTable> tables;     // for each pool
  std::optional<StateSlots> states;  // for its next pass, if the model has recurrent layers
};

// Keys and values in pages of kPageTokens, so memory neither grows nor fragments. Layers with the same window
// form a pool, with one page table for them all; a sliding pool is only as large as its windows.
//
// A full page is named by a hash of the tokens up to its end, and a sequence starts from the pages that
// already bear its names. That one rule shares a prompt between samples, a preamble between rows, and a
// conversation between turns. Only full pages are shared; the rest of a sample's prompt is copied.
// With recurrent layers, a sequence can start only where the StateCache has a snapshot too.
class KvCache {
 public:
  KvCache(Device& device, const ModelSpec& spec, const GeneratorLimits& limits);

  std::span<const LayerCache> layers() const { return layers_; }
  size_t pools() const { return pools_.size(); }
  bool has_states() const { return states_.has_value(); }
  // How many tokens of a prompt another sample of it need not compute. With states, a pass must end there.
  int64_t shared_tokens(int64_t prompt_tokens) const {
    return states_ ? (prompt_tokens - 1) / kPageTokens * kPageTokens : prompt_tokens - 1;
  }

  // Holds the longest start of `ids` that is cached, short of the last token, whose logits are wanted.
  // `root` stands for all that the keys depend on besides the tokens.
  CacheHolding open(std::span<const TokenId> ids, PageName root);
  // Whether the holding could grow to `tokens`, a pass at a time, and leave `spare` pages in each pool.
  bool has_room(const CacheHolding& holding, int64_t tokens, int64_t spare = 0) const;
  // Grows it to all of `ids`. The coming pass must compute them: others may share the new pages at once,
  // because a layer stores all its rows' keys before any row attends.
  void extend(CacheHolding& holding, std::span<const TokenId> ids);
  // The slots of its states in the coming pass.
  std::optional<StateSlots> take_turn(CacheHolding& holding) const;
  // Grows it to `ids` with no pass, if they end in its next page and `twin` still holds that page. An earlier
  // pass must have computed the same ids for the twin. It needs the room that `extend` would.
  void copy_last_page(CacheHolding& holding, const CacheHolding& twin, std::span<const TokenId> ids);
  // After a pass: gives back the pages that no later token will see, and leaves a snapshot if one is due.
  void slide(CacheHolding& holding, int64_t prompt_tokens);
  void close(CacheHolding& holding);

  // For when the weights have changed.
  void forget();
  // Writes all of its memory, so that the system hands that over now and not as it is first used.
  void touch() const;

 private:
  struct Pool {
    int64_t window = 0;
    int64_t most_held = 0;  // by one sequence
    PagePool pages;

    // The first page that a token at `position` attends to.
    int64_t first_page(int64_t position) const {
      return window == 0 ? 0 : std::max<int64_t>(0, position - window + 1) / kPageTokens;
    }
  };

  int64_t cached_pages(std::span<const PageName> names) const;

  Device& device_;
  std::vector<Pool> pools_;
  std::optional<StateCache> states_;
  std::vector<LayerCache> layers_;
};

}  // namespace burnish
