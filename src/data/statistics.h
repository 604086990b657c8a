#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "data/example.h"
#include "data/reading_report.h"

namespace burnish {

// The examples whose lengths lie from `least` to `most`.
struct LengthBin {
  int64_t least = 0;
  int64_t most = 0;
  int64_t examples = 0;
};

// Token counts are after the cut, as trained. Lengths are before it, so that they help to choose
// data.max_length; with no rows they are 0.
struct DataStatistics {
  int64_t rows = 0;
  int64_t examples = 0;
  int64_t tokens = 0;
  int64_t trained_tokens = 0;
  int64_t images = 0;
  ImageDemand image_demand;
  RowTally cut;
  RowTally empty;
  RowTally without_targets;
  std::map<int64_t, int64_t> examples_by_length;

  // add() leaves these to the caller.
  int64_t skipped_rows = 0;
  int64_t held_out_rows = 0;
  RowTally duplicated;     // the same as an earlier row
  RowTally also_held_out;  // trained on, with the prompt of a held-out row

  // The examples of one row.
  void add(std::span<const Example> row);

  int64_t min_length() const { return length_percentile(0); }
  int64_t median_length() const { return length_percentile(50); }
  int64_t p95_length() const { return length_percentile(95); }
  int64_t max_length() const { return length_percentile(100); }
  // The least length of an example that `percent` of them do not exceed.
  int64_t length_percentile(int percent) const;
  // About `bins` of one round width. A last, wider one takes the few that are far longer than the rest.
  std::vector<LengthBin> histogram(int64_t bins) const;
};

// Finds rows with the same ids, by a 64-bit hash of each. It takes 24 bytes a row.
class RepeatFinder {
 public:
  void add(std::span<const Example> row);

  // Counts the rows that are in an earlier one, and those that are also in `held_out`.
  void count(const RepeatFinder& held_out, DataStatistics& statistics) &&;
  // The same, with rows of its own held out as training would.
  void count(double held_out_fraction, uint64_t seed, DataStatistics& statistics) &&;

 private:
  struct Entry {
    uint64_t hash;
    uint64_t prompt;
    int64_t row : 63;
    uint64_t is_trained : 1;
  };

  std::vector<Entry> entries_;
};

}  // namespace burnish
