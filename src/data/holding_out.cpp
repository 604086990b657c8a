#include "data/holding_out.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "base/error.h"
#include "base/random.h"

namespace burnish {

int64_t held_out_count(int64_t rows, double fraction) {
  if (std::isnan(fraction) || fraction < 0 || fraction >= 1) {
    throw InputError("data.eval_fraction must be at least 0 and below 1, but is {}", fraction);
  }
  return std::min<int64_t>({std::llround(fraction * static_cast<double>(rows)), kMaxHeldOutRows, rows - 1});
}

// Each prompt draws a rank from its key. Only the lowest ranks are kept, so memory does not grow with the
// rows.
std::vector<int64_t> choose_held_out_rows(const RowWalk& rows, double fraction, uint64_t seed,
                                          const KeySet& trained) {
  const Random random(seed, Random::Stream::kHeldOut);
  std::map<uint64_t, std::vector<int64_t>> by_rank;
  int64_t count = 0;
  rows([&](int64_t row, const RowKeys& keys) {
    ++count;
    if (trained.has_prompt_of(keys)) return;
    std::vector<int64_t>& group = by_rank[random.bits(keys.prompt)];
    if (std::ssize(group) <= kMaxHeldOutRows) group.push_back(row);
    if (std::ssize(by_rank) > 2 * kMaxHeldOutRows) by_rank.erase(std::prev(by_rank.end()));
  });

  const int64_t wanted = held_out_count(count, fraction);
  std::vector<int64_t> chosen;
  for (const auto& [rank, group] : by_rank) {
    if (std::ssize(chosen) + std::ssize(group) <= wanted)
      chosen.insert(chosen.end(), group.begin(), group.end());
  }
  // Where every prompt has more rows than are wanted, one with not too many is better than none.
  for (const auto& [rank, group] : by_rank) {
    if (chosen.empty() && wanted > 0 && std::ssize(group) <= std::min(kMaxHeldOutRows, count / 4))
      chosen = group;
  }
  std::ranges::sort(chosen);
  return chosen;
}

std::set<int64_t> find_overlap(const RowWalk& held_out, const PromptWalk& training, const KeySet& trained) {
  std::unordered_map<uint64_t, bool> is_trained;
  held_out([&](int64_t /*row*/, const RowKeys& keys) {
    for (const uint64_t key : {keys.prompt, keys.tokens}) is_trained[key] = trained.contains(key);
  });
  if (is_trained.empty()) return {};
  training([&](uint64_t key) {
    if (const auto found = is_trained.find(key); found != is_trained.end()) found->second = true;
  });
  std::set<int64_t> overlap;
  held_out([&](int64_t row, const RowKeys& keys) {
    if (is_trained[keys.prompt] || is_trained[keys.tokens]) overlap.insert(row);
  });
  return overlap;
}

}  // namespace burnish
