#include "formats/parquet/column.h"

#include <zlib.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "base/strings.h"
#include "formats/rows.h"

namespace burnish::parquet {
namespace {

// Writers aim at 1 MiB, but look only after every thousand values or so, and each may be a book.
constexpr int64_t kMaxPageBytes = int64_t{1} << 30;
// A header may hold the page's least and greatest values.
constexpr uint64_t kMaxPageHeaderBytes = uint64_t{16} << 20;

Codec chunk_codec(int64_t number) {
  switch (number) {
    case 0: return Codec::kNone;
    case 1: return Codec::kSnappy;
    case 2: return Codec::kGzip;
    case 6: return Codec::kZstd;
    default:
      throw InputError("it is compressed with {}, which is not read. Save it with snappy, zstd or gzip",
                       number == 4                  ? "Brotli"
                       : number == 5 || number == 7 ? "LZ4"
                                                    : "an unusual codec");
  }
}

int level_width(int most) { return static_cast<int>(std::bit_width(static_cast<unsigned>(most))); }

// In a page of version 1 the levels have a length before them, and are absent where all must be 0.
std::string_view take_levels(ByteReader& page, int most, ValueEncoding encoding) {
  if (most == 0) return {};
  if (encoding != ValueEncoding::kRunLength)
    throw InputError("it has levels in an encoding of before 2014. Save it again with pyarrow");
  return page.take_prefixed();
}

int next_level(RunDecoder& levels, int most) {
  const uint32_t level = most > 0 ? levels.next() : 0;
  if (level > static_cast<uint32_t>(most)) refuse_damaged("a value is nested deeper than its column");
  return static_cast<int>(level);
}

}  // namespace

ColumnReader::ColumnReader(const InputFile& file, const ColumnChunk& chunk, const Leaf& leaf,
                           PageTotals& totals)
    : file_(file), chunk_(chunk), codec_(chunk_codec(chunk.codec)), leaf_(leaf), totals_(totals) {}

const ColumnReader::Entry& ColumnReader::peek() {
  if (entry_) return *entry_;
  if (is_done()) refuse_damaged("a column ends before its rows do");
  while (entries_in_page_ == 0) open_page();
  --entries_in_page_;
  --chunk_.entries;
  return entry_.emplace(Entry{next_level(definitions_, leaf_.most_definition),
                              next_level(repetitions_, leaf_.most_repetition)});
}

std::string_view ColumnReader::take() {
  const bool has_value = peek().definition == leaf_.most_definition;
  entry_.reset();
  if (!has_value) return {};
  if (!values_) values_ = make_value_decoder(encoding_, leaf_.element, value_bytes_, dictionary_);
  return values_();
}

std::string ColumnReader::take_bytes(uint64_t count) {
  if (count > chunk_.bytes) throw EndOfBytes();
  std::string bytes = file_.read(chunk_.offset, count);
  chunk_.offset += count;
  chunk_.bytes -= count;
  return bytes;
}

PageHeader ColumnReader::take_header() {
  const ColumnChunk before = chunk_;
  for (uint64_t size = 1024;; size *= 4, chunk_ = before) {
    const std::string content = take_bytes(std::min(size, chunk_.bytes));
    try {
      ByteReader bytes(content);
      const PageHeader header = read_page_header(bytes);
      chunk_.offset -= bytes.rest().size();
      chunk_.bytes += bytes.rest().size();
      return header;
    } catch (const EndOfBytes&) {
      if (chunk_.bytes == 0 || size >= kMaxPageHeaderBytes) throw;
    }
  }
}

void ColumnReader::open_page() {
  values_ = nullptr;
  page_ = std::string();
  const PageHeader header = take_header();
  if (std::max(header.unpacked_bytes, header.packed_bytes) > kMaxPageBytes)
    throw InputError("it has a page of more than {}. Save it with smaller row groups",
                     format_bytes(kMaxPageBytes));
  if (header.unpacked_bytes / std::max<int64_t>(1, header.entries) > static_cast<int64_t>(kMaxRowBytes)) {
    throw InputError(
        "this row or one soon after is longer than {}. Split it, or keep only the columns to train on",
        format_bytes(kMaxRowBytes));
  }
  kCompressionLimit.check(totals_.unpacked += header.unpacked_bytes, totals_.packed += header.packed_bytes);
  std::string packed = take_bytes(header.packed_bytes);
  if (header.checksum &&
      crc32_z(0, reinterpret_cast<const Bytef*>(packed.data()), packed.size()) != *header.checksum)
    refuse_damaged("a page does not match its checksum");
  if (header.type == PageType::kDictionary) {
    open_dictionary(header, std::move(packed));
  } else if (header.type != PageType::kIndex) {
    open_data(header, std::move(packed));
  }
}

void ColumnReader::open_dictionary(const PageHeader& header, std::string packed) {
  if (!dictionary_page_.empty() || header.entries > header.unpacked_bytes)
    refuse_damaged("a dictionary is not valid");
  kCompressionLimit.check(totals_.unpacked += header.entries * sizeof(std::string_view), totals_.packed);
  dictionary_page_ = unpack_block(codec_, std::move(packed), header.unpacked_bytes);
  const ValueDecoder values = make_value_decoder(ValueEncoding::kPlain, leaf_.element, dictionary_page_);
  for (int64_t i = 0; i < header.entries; ++i) dictionary_.push_back(values());
}

void ColumnReader::open_data(const PageHeader& header, std::string packed) {
  const int64_t level_bytes = header.repetition_bytes + header.definition_bytes;
  if (level_bytes > std::min(header.unpacked_bytes, header.packed_bytes) || header.entries > chunk_.entries)
    refuse_damaged("a page's sizes contradict each other");
  levels_ = packed.substr(0, level_bytes);
  packed.erase(0, level_bytes);
  const bool is_compressed = header.is_compressed && !packed.empty();
  page_ = unpack_block(is_compressed ? codec_ : Codec::kNone, std::move(packed),
                       header.unpacked_bytes - level_bytes);

  ByteReader page(page_);
  ByteReader levels(levels_);
  const bool is_first_version = header.type == PageType::kData;
  repetitions_ = {is_first_version ? take_levels(page, leaf_.most_repetition, header.repetition_encoding)
                                   : levels.take(header.repetition_bytes),
                  level_width(leaf_.most_repetition)};
  definitions_ = {
      is_first_version ? take_levels(page, leaf_.most_definition, header.definition_encoding) : levels.rest(),
      level_width(leaf_.most_definition)};
  value_bytes_ = page.rest();
  encoding_ = header.encoding;
  entries_in_page_ = header.entries;
}

}  // namespace burnish::parquet
