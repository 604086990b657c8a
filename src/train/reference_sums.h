#pragma once

#include <cmath>
#include <vector>

#include "base/files.h"
#include "train/pair_loss.h"

namespace burnish {

// The reference's sums for each row that training has met. A checkpoint holds them, so that a resumed run has
// the same bits however its later epochs are batched.
class ReferenceSums {
 public:
  explicit ReferenceSums(int64_t rows = 0) : sums_(rows + 1, {NAN, NAN}) {}

  // Of its good answer, or of its bad one.
  bool has(int64_t row, size_t side = 0) const { return !std::isnan(sums_[row][side]); }
  AnswerSums& operator[](int64_t row) { return sums_[row]; }

  void save(const fs::path& checkpoint) const;
  void restore(const fs::path& checkpoint);

 private:
  std::vector<AnswerSums> sums_;  // by row, from 1
};

}  // namespace burnish
