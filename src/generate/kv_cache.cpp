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
    const CacheSpec cached = layer.cache();
    LayerCache& own = layers_.emplace_back();
    if (cached.state_size > 0) {
      if (!states_) states_.emplace(device, limits);
      own.states = states_->add_layer(cached.state_size);
    }
    if (cached.key_width == 0) continue;
    // A window starts anywhere in a page, and the tokens of a pass lie beyond it.
    const int64_t window =
        cached.window == 0 ? limits.cache_pages() : divide_up(cached.window, kPageTokens) + 1;
    const int64_t pass = divide_up(limits.pass_tokens, kPageTokens);
    const int64_t pages = std::min(limits.cache_pages(), sequences * window + pass);

    const size_t pool = std::ranges::find(pools_, cached.window, &Pool::window) - pools_.begin();
    if (pool == pools_.size()) pools_.push_back({cached.window, window + pass, PagePool(pages)});
    const auto make = [&] {
      return device.operand(pages * kPageTokens, cached.key_width, MemoryUse::kKvCache);
    };
    own = {make(), make(), pool};
  }
}

// The most pages after which every pool still has all that the next token attends to.
int64_t KvCache::cached_pages(std::span<const PageName> names) const {
  std::vector<int64_t> unbroken_from(pools_.size());
  int64_t most = 0;
  for (int64_t count = 1; count < std::ssize(names); ++count) {
    bool enough = !states_ || states_->has_snapshot(names[count]);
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
  if (states_) holding.states = states_->open(count > 0 ? std::optional(holding.names.back()) : std::nullopt);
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

std::optional<StateSlots> KvCache::take_turn(CacheHolding& holding) const {
  return states_ ? std::exchange(holding.states, states_->after(*holding.states)) : std::nullopt;
}

void KvCache::copy_last_page(CacheHolding& holding, const CacheHolding& twin, std::span<const TokenId> ids) {
  const int64_t page = holding.tokens / kPageTokens;
  const int64_t rows = std::ssize(ids) - holding.tokens;
  if (states_ || rows <= 0 || rows >= kPageTokens ||
      std::ranges::any_of(twin.tables, [&](const PageTable& table) { return table.first > page; }))
    return;
  extend(holding, ids);
  for (const LayerCache& layer : layers_) {
    for (const Tensor& cached : {layer.keys, layer.values}) {
      if (!cached) continue;
      const auto part = [&](const CacheHolding& of) {
        return cached.slice_rows(int64_t{of.tables[layer.pool].pages[page]} * kPageTokens, rows);
      };
      device_.run(op::Copy{part(twin), part(holding)});
    }
  }
}

void KvCache::slide(CacheHolding& holding, int64_t prompt_tokens) {
  if (states_ && holding.tokens > 0 && holding.tokens == shared_tokens(prompt_tokens))
    states_->take_snapshot(*holding.states, holding.names.back());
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
  if (holding.states) states_->close(*holding.states);
  holding = {};
}

void KvCache::touch() const {
  for (const LayerCache& layer : layers_) {
    for (const Tensor& cached : {layer.keys, layer.values, layer.states}) {
      if (cached) device_.run(op::Zero{cached});
    }
  }
}

void KvCache::forget() {
  for (Pool& pool : pools_) pool.pages.forget_names();
  if (states_) states_->forget();
}

}  // namespace burnish
