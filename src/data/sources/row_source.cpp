#include "data/sources/row_source.h"

#include <algorithm>

#include "base/strings.h"
#include "data/rows/image_values.h"
#include "data/rows/row_form.h"
#include "hub/names.h"
#include "hub/retry.h"

namespace burnish {
namespace {

// A bad row counts as a row, so that skipping it moves no other.
bool pass_row(RowReader& reader) try { return reader.next().has_value(); } catch (const BadRow&) {
  return true;
}

}  // namespace

RowSource::RowSource(const DataOptions& options, const HubCallbacks& callbacks, Log about_rows)
    : options_(options),
      callbacks_(callbacks),
      about_rows_(std::move(about_rows)),
      files_(options, callbacks),
      hint_(header_hint(options)) {
  if (options.limit && *options.limit < 1)
    throw InputError("data.limit must be at least 1, or null for every row, but is {}", *options.limit);
}

std::optional<SourceRow> RowSource::next() {
  while (rows_ != options_.limit && (reader_ || open_next_file())) {
    check_cancelled(callbacks_);
    if (index_ < begin_ && pass_row(*reader_)) {
      ++index_;
    } else if (std::optional<SourceRow> row = index_ >= begin_ && index_ < end_ ? read_row() : std::nullopt) {
      ++index_;
      row->number = ++rows_;
      return row;
    } else {
      reader_.reset();
    }
  }
  if (rows_ > 0) return std::nullopt;
  const std::string_view keys = options_.is_held_out ? "data.eval_" : "data.";
  if (options_.split)
    throw InputError("{} has no rows in {}. Check {}split", options_.dataset, *options_.split, keys);
  throw InputError("{} has no rows. Check that {}dataset names the right file", options_.dataset, keys);
}

bool RowSource::is_one_file() const {
  const std::vector<DataFiles::Part>& parts = files_.parts();
  return parts.size() == 1 && parts[0].files.size() == 1 && parts[0].rows.begin.value == 0;
}

int64_t RowSource::most_rows() const {
  int64_t rows = 0;
  for (const DataFiles::Part& part : files_.parts()) {
    const SplitChoice& slice = part.rows;
    const bool is_open = slice.begin.needs_count() || slice.end.needs_count();
    rows +=
        std::clamp<int64_t>(is_open ? INT64_MAX : slice.end.value - slice.begin.value, 0, INT64_MAX - rows);
  }
  return std::min(rows, options_.limit.value_or(rows));
}

double RowSource::share_read() const {
  const std::vector<DataFiles::Part>& parts = files_.parts();
  if (part_ == parts.size()) return 1;
  const double files = static_cast<double>(next_file_) - (reader_ ? 1 - reader_->share() : 0);
  const double of_files =
      (static_cast<double>(part_) + files / std::ssize(parts[part_].files)) / std::ssize(parts);
  return std::max(of_files, static_cast<double>(rows_) / std::max<int64_t>(1, most_rows()));
}

bool RowSource::open_next_file() {
  for (; part_ < files_.parts().size(); ++part_, next_file_ = 0) {
    const DataFiles::Part& part = files_.parts()[part_];
    if (next_file_ == 0) begin_part(part);
    while (next_file_ < part.files.size() && std::max(index_, begin_) < end_) {
      reader_ = files_.open(part.files[next_file_], hint_, about_rows_);
      folder_ = files_.fetch(part.files[next_file_++]).parent_path();
      const std::optional<int64_t> rows = reader_->stated_rows();
      if (!rows || *rows > begin_ - index_) return true;
      index_ += *rows;
      reader_.reset();
    }
  }
  return false;
}

void RowSource::begin_part(const DataFiles::Part& part) {
  const SplitChoice& slice = part.rows;
  const int64_t rows = slice.begin.needs_count() || slice.end.needs_count() ? count_rows_in(part) : 0;
  index_ = 0;
  begin_ = slice.begin.index(rows);
  end_ = slice.end.index(rows);
}

int64_t RowSource::count_rows_in(const DataFiles::Part& part) {
  int64_t rows = 0;
  for (const std::string& file : part.files) {
    const std::unique_ptr<RowReader> reader = files_.open(file, hint_, {});
    rows += reader->stated_rows().value_or(0);
    for (; !reader->stated_rows() && pass_row(*reader); ++rows) check_cancelled(callbacks_);
  }
  return rows;
}

// Someone else's rows may name only the files of their own data set. Returns what is wrong with the row. Any
// other fault of an image is for the one who reads it, since the column may never be used.
std::optional<std::string> RowSource::fetch_images(const Json& row, const std::string& file) {
  for (const Json& image : images_of_row(row, options_.ignored_columns)) {
    const std::optional<fs::path> path = path_of_image(image);
    if (!path) continue;
    const std::string within = (fs::path(file).parent_path() / *path).lexically_normal();
    if (!is_contained_path(within))
      return fmt::format(
          "{}: the image {} lies outside the data set, and a downloaded one may name only its own files",
          reader_->where(), excerpt(path->string(), 200));
    files_.fetch_if_there(within);
  }
  return std::nullopt;
}

std::optional<SourceRow> RowSource::read_row() try {
  std::optional<Json> values = reader_->next();
  if (!values) return std::nullopt;
  SourceRow row{.values = std::move(*values), .where = reader_->where(), .folder = folder_};
  if (options_.image_column && options_.image_column != "auto")
    name_as_images(row.values, *options_.image_column);
  if (files_.is_remote() && !options_.why_no_images && options_.image_column)
    row.fault = fetch_images(row.values, files_.parts()[part_].files[next_file_ - 1]);
  return row;
} catch (const BadRow& error) {
  return SourceRow{.where = reader_->where(), .fault = error.what()};
}

}  // namespace burnish
