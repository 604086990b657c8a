#include "model/pass.h"

namespace burnish {

std::vector<Json> Model::pool(const Json& own) const {
  weights.begin(Walk::kNone);
  std::vector<Json> all = ranks().gather(ranks().part() == 0 ? own : Json());
  std::vector<Json> pooled;
  for (size_t rank = 0; rank < all.size(); rank += ranks().mesh().tp) pooled.push_back(std::move(all[rank]));
  return pooled;
}

}  // namespace burnish
