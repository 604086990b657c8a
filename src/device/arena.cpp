#include "device/arena.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <string_view>

#include "base/error.h"

namespace burnish {

uint64_t MemoryTally::total() const { return std::accumulate(bytes.begin(), bytes.end(), uint64_t{0}); }

Arena::Arena(Backend& backend, uint64_t capacity) : backend_(&backend), capacity_(capacity) {
  const char* checks = std::getenv("BURNISH_CHECK_MEMORY");
  separates_ = checks != nullptr && std::string_view(checks) == "1";
  if (!separates_) base_ = backend.reserve(capacity);
}

Arena::~Arena() {
  if (only_counts()) return;
  separates_ ? release_pieces(0) : backend_->release(base_, capacity_);
  if (peak_.on_host > 0) backend_->release_on_host(host_base_, peak_.on_host);
}

void Arena::release_pieces(size_t kept) {
  for (; pieces_.size() > kept; pieces_.pop_back())
    backend_->release(pieces_.back().first, pieces_.back().second);
}

uintptr_t Arena::take(uint64_t wanted, MemoryUse use) {
  const uint64_t offset = used_.total();
  const uint64_t bytes = round_up(wanted, kAlignment);
  if (!only_counts() && offset + bytes > capacity_) {
    throw RunError(
        "the job needs {} bytes, and its plan has {}. This is a fault in Burnish: please report it",
        offset + bytes, capacity_);
  }
  used_[use] += bytes;
  if (offset + bytes > peak_.total()) peak_.bytes = used_.bytes;
  if (!separates_) return base_ + offset;
  const size_t size = std::max<size_t>(wanted, 1);  // an empty tensor needs an address too
  return pieces_.emplace_back(backend_->reserve(size), size).first;
}

uintptr_t Arena::take_on_host(uint64_t bytes) {
  if (peak_.on_host == 0) {
    if (!only_counts()) host_base_ = backend_->reserve_on_host(bytes);
    peak_.on_host = bytes;
  }
  assert(bytes <= peak_.on_host);
  return host_base_;
}

}  // namespace burnish
