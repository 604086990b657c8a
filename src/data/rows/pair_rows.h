#pragma once

// Rows with a better and a worse answer to one prompt. Each side is then read as a row with one answer is.

#include <array>
#include <memory>

#include "data/example.h"
#include "data/rows/row_shaper.h"

namespace burnish {

inline constexpr std::array kSides = {"chosen", "rejected"};

struct ShapedPair {
  enum class Kind {
    kExchanges,
    kTexts,  // that share their start, which is then the `prompt`, and goes through no chat template
    kIds
  };

  Kind kind = Kind::kExchanges;
  std::unique_ptr<const Json> row;  // with its answers under the names of kSides, but for ids
  std::string form;                 // in words
  std::vector<ShapedRow> sides;     // of exchanges
};

// Threads may share it.
class PairShaper {
 public:
  explicit PairShaper(const DataOptions& options);

  // Whether the options have this row read as a pair.
  bool takes(const Json& row) const;
  ShapedPair shape(const Json& row) const;

 private:
  bool names_prompt() const { return options_.prompt_column || options_.prompt_template; }

  DataOptions options_;
  std::vector<RowShaper> shapers_;        // of each side
  std::vector<RowShaper> plain_shapers_;  // without the keys that make a prompt
};

// Cuts a pair's two examples to the options' length. Afterwards both have targets, or neither has; and if
// they are equal, there are none, and a remark says why.
void fit_pair(RowExamples& pair, const DataOptions& options);

}  // namespace burnish
