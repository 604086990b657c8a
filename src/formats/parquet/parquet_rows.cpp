#include "formats/parquet/parquet_rows.h"

#include <deque>

#include "base/strings.h"
#include "formats/parquet/column.h"
#include "formats/parquet/values.h"

namespace burnish::parquet {
namespace {

// A dictionary stores a long prompt once for any number of rows, so rows outgrow their file more than pages
// do.
constexpr ExpansionLimit kRowsLimit{uint64_t{256} << 20, 1000};
// What a row or a value counts for, besides its text.
constexpr uint64_t kBytesPerValue = sizeof(Json);

class ParquetRowReader final : public RowReader {
 public:
  explicit ParquetRowReader(const fs::path& path) : file_(path) {
    try {
      footer_ = read_footer(file_);
      schema_ = read_schema(footer_.schema);
      kRowsLimit.check(std::min<uint64_t>(footer_.rows, UINT64_MAX / kBytesPerValue) * kBytesPerValue,
                       file_.size());
    } catch (const InputError& error) {
      throw InputError("{}: {}", path.string(), error.what());
    }
  }

  std::optional<Json> next() override {
    if (row_ == footer_.rows) return std::nullopt;
    ++row_;
    try {
      if (rows_in_group_ == 0) open_group();
      row_bytes_ = 0;
      Json row = assemble(schema_.row, {});
      if (--rows_in_group_ == 0) close_group();
      kRowsLimit.check(all_bytes_ += kBytesPerValue, file_.size());
      return row;
    } catch (const InputError& error) {
      throw InputError("{}: column \"{}\": {}", where(),
                       schema_.leaves.empty() ? "" : excerpt(schema_.leaves[leaf_].column), error.what());
    }
  }

  std::string where() const override { return fmt::format("{}, row {}", file_.path().string(), row_); }
  double share() const override { return static_cast<double>(row_) / std::max<int64_t>(1, footer_.rows); }
  std::optional<int64_t> stated_rows() const override { return footer_.rows; }

 private:
  using Entry = ColumnReader::Entry;

  void open_group() {
    const RowGroup& group = footer_.groups[next_group_++];
    if (group.columns.size() != schema_.leaves.size() || group.columns.empty())
      refuse_damaged("a row group's columns are not the schema's");
    for (size_t i = 0; i < group.columns.size(); ++i)
      columns_.emplace_back(file_, group.columns[i], schema_.leaves[leaf_ = i], totals_);
    rows_in_group_ = group.rows;
  }

  void close_group() {
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (!column(i).is_done()) refuse_damaged("a column goes on after its rows");
    }
    columns_.clear();
  }

  // Notes which it is, for a message.
  ColumnReader& column(size_t leaf) { return columns_[leaf_ = leaf]; }

  // `known` is what the fields above have found: the least definition level, and the repetition level. Every
  // leaf is held to it, so damage cannot move values into another row.
  Json assemble(const Field& field, Entry known) {
    count_bytes(kBytesPerValue);
    const int definition = column(field.first_leaf).peek().definition;
    if (definition < known.definition) refuse_damaged("the parts of a column disagree");
    const bool is_collection = field.kind == Field::Kind::kList || field.kind == Field::Kind::kMap;
    if (definition < field.definition + (is_collection ? 1 : 0)) {
      for (size_t i = field.first_leaf; i < field.end_leaf; ++i) take(i, {definition, known.repetition});
      if (definition < field.definition) return nullptr;
      return field.kind == Field::Kind::kMap ? Json::object() : Json::array();
    }
    if (is_collection) return assemble_items(field, known.repetition);
    if (field.kind == Field::Kind::kValue) {
      const std::string_view bytes = take(field.first_leaf, {definition, known.repetition});
      return value_json(bytes, schema_.leaves[field.first_leaf].element);
    }
    Json object = Json::object();
    auto& members = object.get_ref<Json::object_t&>();
    members.reserve(field.children.size());
    for (const Field& child : field.children) {
      count_bytes(child.name.size());
      members.emplace_back(child.name, assemble(child, {field.definition, known.repetition}));
    }
    return object;
  }

  Json assemble_items(const Field& field, int repetition) {
    Json items = Json::array();
    do {
      items.push_back(assemble(field.children.front(), {field.definition + 1, repetition}));
      repetition = field.repetition;
    } while (!column(field.first_leaf).is_done() && column(field.first_leaf).peek().repetition == repetition);
    if (field.kind == Field::Kind::kMap) return object_of_pairs(std::move(items));
    return items;
  }

  static Json object_of_pairs(Json pairs) {
    if (pairs.size() > kMaxColumns)
      throw InputError("a map has more than {} keys. Keep only the columns to train on",
                       format_count(kMaxColumns));
    Json object = Json::object();
    for (Json& pair : pairs) {
      const std::string key = as_text(pair.front());
      if (!object.emplace(key, std::move(pair.back())).second)
        throw InputError("the key \"{}\" appears twice, so one value would be lost. Remove one",
                         excerpt(key));
    }
    return object;
  }

  std::string_view take(size_t leaf, Entry expected) {
    const Entry found = column(leaf).peek();
    if (found.definition != expected.definition || found.repetition != expected.repetition)
      refuse_damaged("the parts of a column disagree");
    const std::string_view bytes = column(leaf).take();
    count_bytes(bytes.size());
    // Numbers count as a byte here, because rows of ids that are mostly padding take next to no room.
    all_bytes_ += schema_.leaves[leaf].element.type >= PhysicalType::kBytes ? bytes.size() + 1 : 1;
    return bytes;
  }

  void count_bytes(size_t bytes) {
    if ((row_bytes_ += bytes) > kMaxRowBytes)
      throw InputError("the row is longer than {}. Split it, or keep only the columns to train on",
                       format_bytes(kMaxRowBytes));
  }

  InputFile file_;
  Footer footer_;
  Schema schema_;
  PageTotals totals_;
  std::deque<ColumnReader> columns_;
  size_t next_group_ = 0;
  int64_t rows_in_group_ = 0;  // that are left
  int64_t row_ = 0;
  size_t leaf_ = 0;  // that was read last
  uint64_t row_bytes_ = 0;
  uint64_t all_bytes_ = 0;
};

}  // namespace

std::unique_ptr<RowReader> open_file(const fs::path& path) {
  return std::make_unique<ParquetRowReader>(path);
}

}  // namespace burnish::parquet
