#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "data/row_keys.h"

namespace burnish {

// More would slow each evaluation and hardly sharpen it.
inline constexpr int64_t kMaxHeldOutRows = 200;

// `fraction` of the rows, rounded to the nearest, but never all.
int64_t held_out_count(int64_t rows, double fraction);

// The numbers of about that many rows, ascending. Rows with one prompt are all chosen or none is, and none is
// whose prompt was `trained` on. The choice depends on the rows' content, and not on their order.
std::vector<int64_t> choose_held_out_rows(const RowWalk& rows, double fraction, uint64_t seed,
                                          const KeySet& trained = {});

// Those of the `held_out` rows whose prompt is in `training`, or was `trained` on before.
std::set<int64_t> find_overlap(const RowWalk& held_out, const PromptWalk& training, const KeySet& trained);

}  // namespace burnish
