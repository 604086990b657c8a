#include "formats/parquet/metadata.h"

#include "base/strings.h"
#include "formats/parquet/thrift.h"
#include "formats/rows.h"

namespace burnish::parquet {
namespace {

// A thousand row groups of a hundred columns take about 10 MiB.
constexpr uint64_t kMaxFooterBytes = uint64_t{64} << 20;
// Far above the 76 digits of the widest decimal.
constexpr int64_t kMostFractionDigits = 1000;

template <typename Enumeration>
Enumeration read_enumeration(ThriftValue& value, int64_t most = UINT8_MAX) {
  return static_cast<Enumeration>(value.natural(most));
}

void set_converted_type(int64_t type, SchemaElement& element) {
  Meaning& meaning = element.meaning;
  if (type == 1 || type == 2) meaning = Meaning::kMap;
  if (type == 3) meaning = Meaning::kList;
  if (type == 5) meaning = Meaning::kDecimal;
  if (type == 6) meaning = Meaning::kDate;
  if (type >= 7 && type <= 10) {  // times and then timestamps, each in milliseconds and then microseconds
    meaning = type <= 8 ? Meaning::kTime : Meaning::kTimestamp;
    element.fraction_digits = type % 2 == 1 ? 3 : 6;
  }
  if (type >= 11 && type <= 14) meaning = Meaning::kUnsigned;
  if (type == 19) meaning = Meaning::kJson;
}

// Only the types that have no converted type, or say more than it.
void read_logical_type(ThriftValue& value, SchemaElement& element) {
  value.for_each_field([&](int64_t type, ThriftValue& details) {
    if (type == 2) element.meaning = Meaning::kMap;
    if (type == 3) element.meaning = Meaning::kList;
    if (type == 14) element.meaning = Meaning::kUuid;
    if (type == 15) element.meaning = Meaning::kHalf;
    if (type != 7 && type != 8) return;
    element.meaning = type == 7 ? Meaning::kTime : Meaning::kTimestamp;
    details.for_each_field([&](int64_t id, ThriftValue& unit) {
      if (id == 2)
        unit.for_each_field(
            [&](int64_t which, ThriftValue& /*empty*/) { element.fraction_digits = 3 * which; });
    });
  });
}

SchemaElement read_schema_element(ThriftValue& value) {
  SchemaElement element;
  value.for_each_field([&](int64_t id, ThriftValue& field) {
    if (id == 1) element.type = read_enumeration<PhysicalType>(field, 7);
    if (id == 2) element.fixed_length = field.natural();
    if (id == 3) element.repetition = read_enumeration<Repetition>(field, 2);
    if (id == 4) element.name = field.text();
    if (id == 5) element.children = field.natural();
    if (id == 6) set_converted_type(field.natural(), element);
    if (id == 7 && element.meaning == Meaning::kDecimal)
      element.fraction_digits = field.natural(kMostFractionDigits);
    if (id == 10) read_logical_type(field, element);
  });
  return element;
}

ColumnChunk read_column_chunk(ThriftValue& value) {
  std::optional<ColumnChunk> chunk;
  uint64_t dictionary_offset = 0;
  const auto read_detail = [&](int64_t id, ThriftValue& field) {
    if (id == 4) chunk->codec = field.natural();
    if (id == 5) chunk->entries = field.natural(INT64_MAX);
    if (id == 7) chunk->bytes = field.natural(INT64_MAX);
    if (id == 9) chunk->offset = field.natural(INT64_MAX);
    if (id == 11) dictionary_offset = field.natural(INT64_MAX);
  };
  value.for_each_field([&](int64_t id, ThriftValue& field) {
    if (id == 1 && !field.text().empty())
      throw InputError("it only lists other files. Give those, or their folder");
    if (id == 8) throw InputError("it is encrypted. Save it without encryption");
    if (id != 3) return;
    chunk.emplace();
    field.for_each_field(read_detail);
  });
  if (!chunk) refuse_damaged("a column has no metadata");
  if (dictionary_offset > 0 && dictionary_offset < chunk->offset) chunk->offset = dictionary_offset;
  return *chunk;
}

RowGroup read_row_group(ThriftValue& value, const InputFile& file) {
  RowGroup group;
  value.for_each_field([&](int64_t id, ThriftValue& field) {
    if (id == 3) group.rows = field.natural(INT64_MAX);
    if (id != 1) return;
    field.for_each_item([&](ThriftValue& item) {
      const ColumnChunk& chunk = group.columns.emplace_back(read_column_chunk(item));
      if (chunk.offset + chunk.bytes > file.size() || group.columns.size() > kMaxColumns)
        refuse_damaged("a column lies outside the file");
    });
  });
  return group;
}

// A file ends with its footer, the footer's length, and "PAR1".
std::string read_footer_bytes(const InputFile& file) {
  constexpr uint64_t kTailBytes = 8;
  const std::string bytes = file.size() >= kTailBytes ? file.read(file.size() - kTailBytes, kTailBytes) : "";
  const uint64_t length = little_endian(std::string_view(bytes).substr(0, 4));
  if (!bytes.ends_with("PAR1") || length > file.size() - kTailBytes)
    refuse_damaged("it does not end as Parquet does");
  if (length > kMaxFooterBytes)
    throw InputError("its metadata is larger than {}. Save it with larger row groups",
                     format_bytes(kMaxFooterBytes));
  return file.read(file.size() - kTailBytes - length, length);
}

void read_page_details(ThriftValue& value, PageHeader& page) {
  const bool is_second = page.type == PageType::kDataV2;
  value.for_each_field([&](int64_t id, ThriftValue& field) {
    if (id == 1) page.entries = field.natural();
    if (id == (is_second ? 4 : 2)) page.encoding = read_enumeration<ValueEncoding>(field);
    if (page.type == PageType::kData && id == 3)
      page.definition_encoding = read_enumeration<ValueEncoding>(field);
    if (page.type == PageType::kData && id == 4)
      page.repetition_encoding = read_enumeration<ValueEncoding>(field);
    if (is_second && id == 5) page.definition_bytes = field.natural();
    if (is_second && id == 6) page.repetition_bytes = field.natural();
    if (is_second && id == 7) page.is_compressed = field.boolean();
  });
}

}  // namespace

Footer read_footer(const InputFile& file) {
  const std::string content = read_footer_bytes(file);
  ByteReader bytes(content);
  Footer footer;
  const auto add_element = [&](ThriftValue& item) {
    if (footer.schema.size() > kMaxColumns)
      throw InputError("it has more than {} columns and fields. Keep only those to train on",
                       format_count(kMaxColumns));
    footer.schema.push_back(read_schema_element(item));
  };
  int64_t rows = 0;
  const auto add_group = [&](ThriftValue& item) {
    RowGroup group = read_row_group(item, file);
    if (__builtin_add_overflow(rows, group.rows, &rows)) refuse_damaged("it counts too many rows");
    if (group.rows > 0) footer.groups.push_back(std::move(group));
  };
  ThriftValue(bytes).for_each_field([&](int64_t id, ThriftValue& field) {
    if (id == 2) field.for_each_item(add_element);
    if (id == 3) footer.rows = field.natural(INT64_MAX);
    if (id == 4) field.for_each_item(add_group);
  });
  if (rows != footer.rows) refuse_damaged("its row groups do not add up to its rows");
  return footer;
}

PageHeader read_page_header(ByteReader& bytes) {
  PageHeader page;
  ThriftValue(bytes).for_each_field([&](int64_t id, ThriftValue& field) {
    if (id == 1) page.type = read_enumeration<PageType>(field, 3);
    if (id == 2) page.unpacked_bytes = field.natural();
    if (id == 3) page.packed_bytes = field.natural();
    if (id == 4) page.checksum = static_cast<uint32_t>(field.integer());
    if (id == 5 || id == 7 || id == 8) read_page_details(field, page);
  });
  return page;
}

}  // namespace burnish::parquet
