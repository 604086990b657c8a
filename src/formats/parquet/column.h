#pragma once

#include <string>
#include <vector>

#include "formats/compression.h"
#include "formats/parquet/encodings.h"
#include "formats/parquet/schema.h"

namespace burnish::parquet {

// The bytes of all the pages that have been read from a file.
struct PageTotals {
  uint64_t packed = 0;
  uint64_t unpacked = 0;
};

// The entries of one leaf in one row group. It holds the dictionary and one page.
class ColumnReader {
 public:
  // All the arguments but `chunk` must outlive it.
  ColumnReader(const InputFile& file, const ColumnChunk& chunk, const Leaf& leaf, PageTotals& totals);
  ColumnReader(const ColumnReader&) = delete;
  ColumnReader& operator=(const ColumnReader&) = delete;

  struct Entry {
    int definition = 0;
    int repetition = 0;
  };

  bool is_done() const { return !entry_ && chunk_.entries == 0; }
  // The entry that is next.
  const Entry& peek();
  // Moves past it. Returns its plain bytes, which last until the next call of either, if it has a value.
  std::string_view take();

 private:
  std::string take_bytes(uint64_t count);
  PageHeader take_header();
  void open_page();
  void open_dictionary(const PageHeader& header, std::string packed);
  void open_data(const PageHeader& header, std::string packed);

  const InputFile& file_;
  ColumnChunk chunk_;  // what is left of it
  Codec codec_;
  const Leaf& leaf_;
  PageTotals& totals_;

  std::string dictionary_page_;
  std::vector<std::string_view> dictionary_;
  std::string levels_;  // of a page of version 2
  std::string page_;
  int64_t entries_in_page_ = 0;  // that are left
  RunDecoder definitions_;
  RunDecoder repetitions_;
  ValueEncoding encoding_ = ValueEncoding::kPlain;
  std::string_view value_bytes_;
  ValueDecoder values_;  // made for the first value, since a page of nulls may have no bytes
  std::optional<Entry> entry_;
};

}  // namespace burnish::parquet
