#include "generate/scheduler.h"

#include <algorithm>

namespace burnish {
namespace {

// The chunk of a running sequence whose prompt is all that `sequence` has so far.
const Chunk* find_twin(const Sequence& sequence, PageName root, std::span<const Chunk> planned) {
  const auto found = std::ranges::find_if(planned, [&](const Chunk& chunk) {
    const Sequence& other = *chunk.sequence;
    return other.prompt_tokens == sequence.length() && other.holding.names.front() == root &&
           std::equal(sequence.tokens.rbegin(), sequence.tokens.rend(),
                      other.tokens.rend() - other.prompt_tokens);
  });
  return found == planned.end() ? nullptr : &*found;
}

// Where a chunk must end, if not at `limit`: an image's tokens may all see each other, and come from one trip
// through the tower.
int64_t end_outside_images(const Sequence& sequence, int64_t limit) {
  const auto run = std::ranges::upper_bound(sequence.images, limit, {}, &ImageRun::end);
  return run != sequence.images.end() ? std::min<int64_t>(limit, run->first) : limit;
}

}  // namespace

void Scheduler::remove(int64_t id, std::optional<size_t> choice) {
  const auto is_meant = [&](const Sequence& one) {
    return one.id == id && (!choice || one.choice == choice);
  };
  for (Sequence& sequence : running_) {
    if (is_meant(sequence)) cache_.close(sequence.holding);
  }
  running_.remove_if(is_meant);
  waiting_.remove_if(is_meant);
}

void Scheduler::clear() {
  for (Sequence& sequence : running_) cache_.close(sequence.holding);
  running_.clear();
  waiting_.clear();
}

// Keys depend on the adapter, and under LongRoPE on the sequence's length: a long one is rotated by other
// angles from its first token on.
PageName Scheduler::root_of(const Sequence& sequence) const {
  PageName root = std::hash<const Adapter*>()(sequence.adapter);
  for (const RopeSpec& rope : spec_.ropes) root = 2 * root + (sequence.length() > rope.long_after ? 1 : 0);
  return root;
}

void Scheduler::suspend(Place sequence) {
  cache_.close(sequence->holding);
  waiting_.splice(waiting_.begin(), running_, sequence);
}

// Takes pages from younger sequences. Returns false if this one had to give way itself.
bool Scheduler::make_room(Place sequence, int64_t tokens) {
  while (!cache_.has_room(sequence->holding, tokens)) {
    const auto youngest = std::prev(running_.end());
    suspend(youngest);
    ++counts_.suspensions;
    if (youngest == sequence) return false;
  }
  return true;
}

// A sample whose prompt is still being read for another keeps its place in the batch and waits a pass, so
// that it need compute only the end. A page is left for each running sequence, or the newcomer would
// soon be suspended again.
bool Scheduler::admit(std::span<const Chunk> planned) {
  auto next = waiting_.begin();
  const Chunk* twin = nullptr;
  for (int64_t places = limits_.sequences - std::ssize(running_);; --places, ++next) {
    if (places == 0 || next == waiting_.end()) return false;
    twin = find_twin(*next, root_of(*next), planned);
    if (twin == nullptr || twin->first >= cache_.shared_tokens(next->length())) break;
  }
  next->holding = cache_.open(next->tokens, root_of(*next));
  const bool is_tight = limits_.cache_pages() < limits_.sequences * limits_.sequence_pages();
  if (!cache_.has_room(next->holding, next->length(), is_tight ? std::ssize(running_) : 0)) {
    cache_.close(next->holding);
    return false;
  }
  if (twin != nullptr)
    cache_.copy_last_page(next->holding, twin->sequence->holding,
                          std::span(next->tokens).first(next->length() - 1));
  counts_.reused_tokens += next->holding.tokens;
  running_.splice(running_.end(), waiting_, next);
  return true;
}

std::vector<Chunk> Scheduler::plan_pass() {
  for (auto next = running_.begin(); next != running_.end();) {
    const auto sequence = next++;
    cache_.slide(sequence->holding, sequence->prompt_tokens);
    if (sequence->holding.names.front() != root_of(*sequence)) suspend(sequence);
  }

  if (size() == 0) return {};
  const Adapter* lane = running_.empty() ? waiting_.front().lane
                                         : std::ranges::min_element(running_, {}, &Sequence::last_pass)->lane;
  ++passes_;

  std::vector<Chunk> chunks;
  int64_t room = limits_.pass_tokens;
  for (auto sequence = running_.begin(); room > 0; ++sequence) {
    if (sequence == running_.end()) {
      if (!admit(chunks)) break;
      sequence = std::prev(running_.end());
    }
    if (sequence->lane != lane) continue;
    sequence->last_pass = passes_;
    const int64_t first = sequence->holding.tokens;
    const int64_t shared = cache_.shared_tokens(sequence->prompt_tokens);
    const int64_t end = std::min(cache_.has_states() && first < shared ? shared : sequence->length(),
                                 end_outside_images(*sequence, first + room));
    if (end <= first) break;
    if (!make_room(sequence, end)) break;
    cache_.extend(sequence->holding, std::span(sequence->tokens).first(end));
    chunks.push_back(
        {&*sequence, first, end - first, end == sequence->length(), cache_.take_turn(sequence->holding)});
    room -= end - first;
  }
  counts_.computed_tokens += limits_.pass_tokens - room;
  return chunks;
}

}  // namespace burnish
