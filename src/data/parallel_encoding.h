#pragma once

#include <functional>

#include "data/example.h"
#include "data/sources/row_source.h"

namespace burnish {

struct EncodedRow : SourceRow {
  RowExamples encoded;  // unless it has a fault
};

// Runs `encode` over the source's rows on `workers` threads, and `visit` over the results on this one, in the
// source's order. An InputError from `encode` becomes its row's fault. Any other failure, the source's too,
// is thrown once the rows before it are visited, so nothing depends on the number of workers. Only a few
// small batches are in memory at once.
void encode_in_order(RowSource& source, int workers,
                     const std::function<RowExamples(const SourceRow&)>& encode,
                     const std::function<void(EncodedRow&)>& visit);

}  // namespace burnish
