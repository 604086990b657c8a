#include "formats/rows.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/machine.h"
#include "base/strings.h"
#include "formats/csv_rows.h"
#include "formats/json_rows.h"
#include "formats/parquet/parquet_rows.h"
#include "formats/text_stream.h"

namespace burnish {
namespace {

using namespace std::string_view_literals;

// By their first bytes: what such a file is, and what to do with it.
constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kForeignFormats = {{
    {"ARROW1", "an Arrow file. Save the rows with to_parquet()"},
    {"\xff\xff\xff\xff", "an Arrow file. Save the rows with to_parquet()"},
    {"PK\x03\x04", "a zip archive or a workbook. Unpack it, or save the sheet as CSV"},
    {"\xd0\xcf\x11\xe0", "an old Excel or Word file. Save it as CSV or as text"},
    {"BZh91AY", "compressed with bzip2. Unpack it with bunzip2"},
    {"\xfd\x37zXZ", "compressed with xz. Unpack it with unxz"},
    {"%PDF-", "a PDF. Save its text as a .txt file"},
    {"{\\rtf", "rich text. Save it as plain text"},
    {"SQLite format 3\0"sv, "an SQLite database. Export the table as CSV"},
    {"PAR1\x15", "a Parquet file inside a compressed one. Unpack it"},
}};

void refuse_foreign_format(const fs::path& path, std::string_view start) {
  constexpr size_t kTarMagicOffset = 257;
  refuse_lfs_pointer(path, start);
  for (const auto& [magic, description] : kForeignFormats) {
    if (start.starts_with(magic)) throw InputError("{} is {}", path.string(), description);
  }
  if (start.substr(std::min(start.size(), kTarMagicOffset)).starts_with("ustar") &&
      start[kTarMagicOffset - 1] == '\0')
    throw InputError("{} is a tar archive. Unpack it, and give the folder", path.string());
}

void refuse_binary(const fs::path& path, std::string_view start) {
  const auto controls =
      std::ranges::count_if(start, [](unsigned char c) { return c < '\t' || (c > '\r' && c < 0x1b); });
  if (controls < 16 || controls * 20 < std::ssize(start)) return;
  throw InputError("{} is not text. Give JSON, JSON Lines, CSV, TSV, Parquet or plain text", path.string());
}

// What is often saved in place of rows, or around them. In a file of plain text, it is only text.
void refuse_wrapping(const fs::path& path, std::string_view start) {
  const std::string opening = ascii_lower(start.substr(0, 16));
  if (opening.starts_with("```"))
    throw InputError("{} is wrapped in a Markdown fence. Remove the lines of backticks", path.string());
  if (opening.starts_with("<!doctype") || opening.starts_with("<html") || opening.starts_with("<?xml")) {
    throw InputError("{} is HTML or XML, perhaps a page saved in place of the file. Download it again",
                     path.string());
  }
}

// Prose and titles may begin with a bracket too, but not with a bracket and then a quote or a brace.
bool begins_as_json(std::string_view start, RowFormat named) {
  if (!start.starts_with('{') && !start.starts_with('[')) return false;
  return named == RowFormat::kJson || trim(start.substr(1)).find_first_of("\"{]}") == 0;
}

// Whether JSON begins on one of the first few lines.
bool has_json_further_down(std::string_view start) {
  for (int line = 0; line < 5 && start.find('\n') != std::string_view::npos; ++line) {
    start = trim(start.substr(start.find('\n')));
    if (begins_as_json(start, RowFormat::kAuto)) return true;
  }
  return false;
}

// Only the name can tell a table of one column, or with unusual names, from lines of text.
RowFormat recognize_text(const fs::path& path, std::string_view start, const CsvLayout& table) {
  const RowFormat named = format_by_name(path);
  if (start.empty() || begins_as_json(start, named)) return RowFormat::kJson;
  if (named != RowFormat::kLines) refuse_wrapping(path, start);
  if (named != RowFormat::kCsv && has_json_further_down(start)) {
    throw InputError("{} is headed by a comment or a title, which JSON does not allow. Remove it{}",
                     path.string(), named == RowFormat::kLines ? ", or set data.format=text" : "");
  }
  if (named == RowFormat::kLines) {
    if (table.is_regular && table.hints > 0) return RowFormat::kCsv;
    if (!table.is_regular || !table.has_plain_names) return RowFormat::kLines;
    throw InputError(
        "{} may be a table with the columns {}, or lines of text. Choose with data.format=csv or "
        "data.format=text",
        path.string(), excerpt(join(table.names), 200));
  }
  if (named == RowFormat::kCsv || table.is_regular || table.hints > 0) return RowFormat::kCsv;
  throw InputError(
      "{} is not JSON, Parquet or a table with a header. It begins `{}`. If it is plain text, set "
      "data.format=text",
      path.string(), excerpt(start.substr(0, valid_utf8_prefix(start)), 40));
}

// Plain text as rows with the one column "text". Lines end in LF, and those that are blank make no row.
class TextRowReader final : public RowReader {
 public:
  // `unit` is kLines, kParagraphs or kDocument.
  TextRowReader(TextStream text, RowFormat unit) : text_(std::move(text)), unit_(unit) {}

  std::optional<Json> next() override {
    ++row_;
    std::optional<std::string_view> line;
    do {
      row_line_ = text_.line();
      line = take_line();
    } while (line && trim(*line).empty());
    if (!line) return std::nullopt;

    std::string text(*line);
    while (unit_ != RowFormat::kLines && (line = take_line())) {
      if (unit_ == RowFormat::kParagraphs && trim(*line).empty()) break;
      (text += '\n') += *line;
      if (text.size() > kMaxRowBytes) refuse_length();
    }
    if (const auto fault = encoding_fault(text, row_line_)) throw BadRow("{}: {}", where(), *fault);
    return Json{{"text", std::move(text)}};
  }

  std::string where() const override { return text_.place(row_, row_line_); }
  double share() const override { return text_.share(); }

 private:
  // Returns the next line without its end.
  std::optional<std::string_view> take_line() {
    const std::optional<size_t> length = text_.scan(line_length);
    if (!length) refuse_length();
    if (*length == 0) return std::nullopt;
    const std::string_view line = text_.ahead(*length).substr(0, *length);
    text_.skip(*length);
    return line.substr(0, line.find_last_not_of("\r\n") + 1);
  }

  [[noreturn]] void refuse_length() const {
    throw InputError("{}: the row is longer than {}. Split it into lines, and set data.format=text", where(),
                     format_bytes(kMaxRowBytes));
  }

  TextStream text_;
  RowFormat unit_;
  int64_t row_ = 0;
  int64_t row_line_ = 0;
};

std::unique_ptr<RowReader> open_text_rows(TextStream text, const RowFileOptions& options,
                                          const HeaderHint& hint, const Log& log) {
  constexpr size_t kSampleBytes = size_t{256} << 10;
  const std::string_view sample = text.ahead(kSampleBytes);
  refuse_binary(text.path(), sample.substr(0, 4096));
  RowFormat format = options.format;
  if (format == RowFormat::kAuto || format == RowFormat::kCsv) {
    const char usual = data_extension(text.path()) == ".tsv" ? '\t' : ',';
    CsvLayout table = find_csv_layout(sample, sample.size() < kSampleBytes, options, usual, hint);
    if (format == RowFormat::kAuto) format = recognize_text(text.path(), trim(sample), table);
    if (format == RowFormat::kCsv)
      return std::make_unique<CsvRowReader>(std::move(text), std::move(table), hint, log);
  }
  if (options.separator)
    log.warn("{} is not a table, so data.separator changes nothing", text.path().string());
  if (format == RowFormat::kJson) return std::make_unique<JsonRowReader>(std::move(text));
  return std::make_unique<TextRowReader>(std::move(text), format);
}

}  // namespace

std::unique_ptr<RowReader> open_rows(const fs::path& path, const RowFileOptions& options,
                                     const HeaderHint& hint, const Log& log) {
  ByteStream bytes(path);
  if (options.format == RowFormat::kParquet ||
      (!bytes.is_compressed() && bytes.start().starts_with("PAR1\x15")))
    return parquet::open_file(path);
  refuse_foreign_format(path, bytes.start());
  return open_text_rows(TextStream(std::move(bytes), options.encoding, log), options, hint, log);
}

void require_memory_for_row(uint64_t bytes, std::optional<uint64_t> limit) {
  constexpr uint64_t kOrdinaryBytes = 32 << 20;
  if (bytes < kOrdinaryBytes) return;
  uint64_t room = std::min(available_memory(), available_address_space());
  if (limit) room = std::min(room, *limit - std::min(*limit, resident_memory()));
  if (bytes <= room) return;
  throw ResourceError("reading the row may take {} of memory, and {} is free. Split it into shorter rows",
                      format_bytes(bytes), format_bytes(room));
}

std::string data_extension(const fs::path& path) {
  std::string last = ascii_lower(path.extension().string());
  if (last != ".gz" && last != ".gzip" && last != ".zst" && last != ".zstd") return last;
  return ascii_lower(path.stem().extension().string());
}

RowFormat format_by_name(const fs::path& path) {
  const std::string extension = data_extension(path);
  if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson") return RowFormat::kJson;
  if (extension == ".csv" || extension == ".tsv") return RowFormat::kCsv;
  if (extension == ".parquet" || extension == ".pq") return RowFormat::kParquet;
  return extension == ".txt" || extension == ".text" || extension == ".md" ? RowFormat::kLines
                                                                           : RowFormat::kAuto;
}

}  // namespace burnish
