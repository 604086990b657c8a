#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "base/log.h"
#include "data/dataset.h"
#include "data/row_encoder.h"

namespace burnish {

// All of these read the rows of each source in turn, one encoder to a source. A bad row is an InputError,
// unless the options say to skip it. They throw Cancelled once the callback asks.

// What is known once the sources have been read.
struct Reading {
  std::vector<int64_t> last_rows;  // the number of each source's last row
  int64_t skipped_rows = 0;        // as bad
  int64_t cut_rows = 0;
  TemplateNeeds needs;
  ImageDemand images;

  int64_t rows() const { return last_rows.empty() ? 0 : last_rows.back(); }
  int64_t rows_before(size_t source) const { return source == 0 ? 0 : last_rows[source - 1]; }
  size_t source_of(int64_t row) const;
};

// Visits every row, those without targets too. It announces the rows' form, and at the end of a source warns
// of rows that were skipped or cut, have no targets, or lost something to the template.
Reading for_each_row(std::span<const RowEncoder> sources, const DataCallbacks& callbacks,
                     const std::function<void(std::span<const Example>)>& visit);

struct LoadedRows {
  Dataset examples;
  Reading reading;
};

// The same, without the examples that have no targets, and by way of the cache. A source with no target at
// all is an InputError.
LoadedRows load_rows(std::span<const RowEncoder> sources, const DataCallbacks& callbacks);

// Visits every row as a prompt to be answered, announcing and warning likewise.
struct AskedRow {
  const Json& values;
  size_t source;
  std::string_view where;  // for messages
  const fs::path& folder;  // from which the paths of its images start
};
using QuestionVisitor = std::function<void(const AskedRow& row, Example&& question)>;
Reading for_each_question(std::span<const RowEncoder> sources, const DataCallbacks& callbacks,
                          const QuestionVisitor& visit);

// For planning without a tokenizer: the same rows, each with a prompt of zeros. A byte of text counts as a
// token, up to `longest`.
void for_each_guessed_question(const DataSources& sources, int64_t longest, const QuestionVisitor& visit,
                               const DataCallbacks& callbacks = {});

// Whether any of the first rows has an image.
bool begins_with_images(const DataOptions& options, const DataCallbacks& callbacks);

// Checks only the form of each row, for when there is no tokenizer to encode them with. A row counts by its
// source's weight.
int64_t count_rows(const DataSources& sources, const DataCallbacks& callbacks = {});

}  // namespace burnish
