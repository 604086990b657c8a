#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "device/device.h"

namespace burnish {

// Spares a loop the cost of launching the same operations one by one.
class Replayer {
 public:
  // A recording costs several plain runs, and some shapes come only once or twice.
  static constexpr int64_t kRecordedAtUse = 4;
  // Recordings take memory that no plan counts, so only the keys that were last used are remembered.
  static constexpr size_t kMostKeys = 12;

  // Has the effect of `work`, which may run operations and take scoped memory, but neither upload nor
  // download. Equal keys promise equal operations on equal addresses: only the tensors' contents may differ.
  void run(Device& device, std::vector<int64_t> key, const std::function<void()>& work) {
    Entry& entry = bring_to_front(std::move(key));
    if (++entry.uses == kRecordedAtUse && device.repeats_addresses())
      entry.recording = device.backend().record(work);
    entry.recording ? entry.recording->replay() : work();
  }

 private:
  struct Entry {
    std::vector<int64_t> key;
    int64_t uses = 0;
    std::unique_ptr<Recording> recording;
  };

  Entry& bring_to_front(std::vector<int64_t> key) {
    auto found = std::ranges::find(entries_, key, &Entry::key);
    if (found == entries_.end()) {
      if (entries_.size() == kMostKeys) entries_.pop_back();
      found = entries_.insert(entries_.end(), Entry{std::move(key)});
    }
    std::rotate(entries_.begin(), found, found + 1);
    return entries_.front();
  }

  std::vector<Entry> entries_;  // the most recent first
};

}  // namespace burnish
