#include "generate/kv_cache.h"

#include <algorithm>

namespace burnish {
namespace {

// Names the next page of `ids`. With 64 bits, a million pages in the cache make one false match in 10^13.
void name_next_page(std::vector<PageName>& names, std::span<const TokenId> ids) {
  Random hash(names.back(), Random::Stream::kData);
  for (const TokenId id : ids.subspan((names.size() - 1) * kPageTokens, kPageTokens)) hash = hash.fork(id);
  names.push_back(hash.bits(0));
}

}  // namespace

KvCache::KvCache(Device& device, const ModelSpec& spec, const GeneratorLimits& limits) : device_(device) {
  const int64_t sequences = std::max(limits.sequences, limits.cache_pages() / limits.sequence_pages());
  for (const LayerSpec& layer : spec.layers) {
    const KvCacheSpec cached = std::visit([](const auto& mixer) { return mixer.cache(); }, layer.mixer);
    // A window starts anywhere in a page, and the tokens of a pass lie beyond it.
    const int64_t window =
        cached.window == 0 ? limits.cache_pages() : divide_up(cached.window, kPageTokens) + 1;
    const int64_t pass = divide_up(limits.pass_tokens, kPageTokens);
    const int64_t pages = std::min(limits.cache_pages(), sequences * window + pass);

    const size_t pool = std::ranges::find(pools_, cached.window, &Pool::window) - pools_.begin();
    if (pool == pools_.size()) pools_.push_back({cached.window, window + pass, PagePool(pages)});
    const auto make = [&] { return device.operand(pages * kPageTokens, cached.width, MemoryUse::kKvCache); };
    layers_.push_back({make(), make(), pool});
  }
}

// The most pages after which every pool still has all that the next token attends to.
int64_t KvCache::cached_pages(std::span<const PageName> names) const {
  std::vector<int64_t> unbroken_from(pools_.size());
  int64_t most = 0;
  for (int64_t count = 1; count < std::ssize(names); ++count) {
    bool enough = true;
    for (size_t i = 0; i < pools_.size(); ++i) {
      if (!pools_[i].pages.find(names[count])) unbroken_from[i] = count;
      enough = enough && unbroken_from[i] <= pools_[i].first_page(count * kPageTokens);
    }
    if (enough) most = count;
  }
  return most;
}

CacheHolding KvCache::open(std::span<const TokenId> ids, PageName root) {
  CacheHolding holding{.names = {root}};
  while (holding.names.size() * kPageTokens < ids.size()) name_next_page(holding.names, ids);
  const int64_t count = cached_pages(holding.names);
  holding.names.resize(count + 1);
  holding.tokens = count * kPageTokens;
  for (Pool& pool : pools_) {
    PageTable table{std::vector<int32_t>(count), pool.first_page(holding.tokens)};
    for (int64_t i = table.first; i < count; ++i) {
      table.pages[i] = *pool.pages.find(holding.names[i + 1]);
      pool.pages.hold(table.pages[i]);
    }
    holding.tables.push_back(std::move(table));
  }
  return holding;
}

bool KvCache::has_room(const CacheHolding& holding, int64_t tokens, int64_t spare) const {
  for (size_t i = 0; i < pools_.size(); ++i) {
    const PageTable& table = holding.tables[i];
    const int64_t end = std::min(divide_up(tokens, kPageTokens), table.first + pools_[i].most_held);
    if (end - std::ssize(table.pages) + spare > pools_[i].pages.free_pages()) return false;
  }
  return true;
}

void KvCache::extend(CacheHolding& holding, std::span<const TokenId> ids) {
  const size_t named = holding.names.size();
  while (holding.names.size() * kPageTokens <= ids.size()) name_next_page(holding.names, ids);
  holding.tokens = std::ssize(ids);
  for (size_t i = 0; i < pools_.size(); ++i) {
    std::vector<int32_t>& pages = holding.tables[i].pages;
    while (pages.size() * kPageTokens < ids.size()) pages.push_back(pools_[i].pages.take());
    for (size_t name = named; name < holding.names.size(); ++name)
      pools_[i].pages.name(pages[name - 1], holding.names[name]);
  }
}

void KvCache::copy_last_page(CacheHolding& holding, const CacheHolding& twin, std::span<const TokenId> ids) {
  const int64_t page = holding.tokens / kPageTokens;
  const int64_t rows = std::ssize(ids) - holding.tokens;
  if (rows <= 0 || rows >= kPageTokens ||
      std::ranges::any_of(twin.tables, [&](const PageTable& table) { return table.first > page; }))
    return;
  extend(holding, ids);
  for (const LayerCache& layer : layers_) {
    for (const Tensor& cached : {layer.keys, layer.values}) {
      const auto part = [&](const CacheHolding& of) {
        return cached.slice_rows(int64_t{of.tables[layer.pool].pages[page]} * kPageTokens, rows);
      };
      device_.run(op::Copy{part(twin), part(holding)});
    }
  }
}

void KvCache::slide(CacheHolding& holding) {
  for (size_t i = 0; i < pools_.size(); ++i) {
    PageTable& table = holding.tables[i];
    while (table.first < pools_[i].first_page(holding.tokens))
      pools_[i].pages.release(table.pages[table.first++]);
  }
}

// From the end, so that a sequence's start, which others are likeliest to share, is overwritten last.
void KvCache::close(CacheHolding& holding) {
  for (size_t i = 0; i < holding.tables.size(); ++i) {
    const PageTable& table = holding.tables[i];
    for (int64_t page = std::ssize(table.pages); page-- > table.first;)
      pools_[i].pages.release(table.pages[page]);
  }
  holding = {};
}

void KvCache::forget() {
  for (Pool& pool : pools_) pool.pages.forget_names();
}

}  // namespace burnish
