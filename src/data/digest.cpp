#include "data/digest.h"

namespace burnish {

void DataDigest::add_row(std::span<const TokenId> ids, std::span<const TokenId> labels,
                         std::string_view text) {
  ++rows_;
  hash_ = hash_.fork(ids.size());
  for (size_t i = 0; i < ids.size(); ++i)
    hash_ = hash_.fork(uint64_t{static_cast<uint32_t>(i < labels.size() ? labels[i] : 0)} << 32 |
                       static_cast<uint32_t>(ids[i]));
  for (const unsigned char byte : text) hash_ = hash_.fork(byte);
}

void DataDigest::add_rows(const Dataset& rows) {
  for (int64_t i = 0; i < rows.size(); ++i) {
    const Tokens row = rows.read(i);
    add_row(with_image_ids(row.ids, row.images), row.labels, name_of(rows.mark(i)));
    if (!rows.starts_row(i)) --rows_;
  }
}

void DataDigest::add_problems(std::span<const Problem> problems) {
  for (const Problem& problem : problems)
    add_row(with_image_ids(problem.prompt.ids, problem.prompt.images), {},
            problem.answer.value_or("") + problem.columns);
}

}  // namespace burnish
