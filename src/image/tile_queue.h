#pragma once

#include <deque>
#include <future>

#include "image/picture.h"

namespace burnish {

// Decodes and resizes pictures on other threads, a few ahead of the one that is in use.
class TileQueue {
 public:
  using Tiles = std::shared_ptr<const std::vector<Pixels>>;

  // Beside the one in use, at most `ahead` pictures are in memory.
  explicit TileQueue(size_t ahead) : ahead_(ahead) {}

  // Pictures should be taken in the order in which they are expected. Those that are passed over are dropped.
  void expect(const std::shared_ptr<const Picture>& picture);
  // One that was not expected is decoded now.
  Tiles take(const std::shared_ptr<const Picture>& picture);

 private:
  struct Entry {
    std::shared_ptr<const Picture> picture;
    std::shared_future<Tiles> tiles;  // once it has been started
  };

  std::deque<Entry>::iterator find(const Picture& picture);
  void start_next();

  size_t ahead_;
  std::deque<Entry> entries_;
};

}  // namespace burnish
