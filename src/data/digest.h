#pragma once

#include "base/random.h"
#include "data/problems.h"

namespace burnish {

// A hash of a job's tokens, by which a resumed run, or another rank, knows that it has the same data.
class DataDigest {
 public:
  void add_row(std::span<const TokenId> ids, std::span<const TokenId> labels = {},
               std::string_view text = {});
  void add_rows(const Dataset& rows);
  void add_problems(std::span<const Problem> problems);
  Json to_json() const { return {{"rows", rows_}, {"digest", fmt::format("{:016x}", hash_.bits(0))}}; }

 private:
  int64_t rows_ = 0;
  Random hash_;
};

}  // namespace burnish
