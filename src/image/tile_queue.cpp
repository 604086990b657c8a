#include "image/tile_queue.h"

#include <algorithm>

namespace burnish {

std::deque<TileQueue::Entry>::iterator TileQueue::find(const Picture& picture) {
  return std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.picture->facts.key == picture.facts.key &&
           entry.picture->facts.tiling == picture.facts.tiling;
  });
}

void TileQueue::start_next() {
  for (size_t i = 0; i < std::min(entries_.size(), ahead_ + 1); ++i) {
    if (entries_[i].tiles.valid()) continue;
    entries_[i].tiles = std::async(std::launch::async, [picture = entries_[i].picture] {
      return std::make_shared<const std::vector<Pixels>>(picture->tiles());
    });
  }
}

void TileQueue::expect(const std::shared_ptr<const Picture>& picture) {
  if (find(*picture) != entries_.end()) return;
  entries_.push_back({picture});
  start_next();
}

// The picture stays at the front, since its other tiles come next.
TileQueue::Tiles TileQueue::take(const std::shared_ptr<const Picture>& picture) {
  if (const auto found = find(*picture); found != entries_.end()) {
    entries_.erase(entries_.begin(), found);
  } else {
    if (entries_.size() > ahead_) entries_[ahead_].tiles = {};
    entries_.push_front({picture});
  }
  start_next();
  try {
    return entries_.front().tiles.get();
  } catch (const std::exception&) {
    entries_.clear();  // the file may be mended before the next job
    throw;
  }
}

}  // namespace burnish
