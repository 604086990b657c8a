#include "formats/text_stream.h"

#include <iconv.h>
#include <uchardet.h>

#include <cerrno>
#include <utility>

#include "base/strings.h"

namespace burnish {
namespace {

constexpr std::string_view kEncodingRemedy =
    "Save it as UTF-8, or name its encoding, as in data.encoding=windows-1252, windows-1251, shift_jis or "
    "gbk";

bool is_beyond_ascii(char c) { return (c & 0x80) != 0; }

// By lines, since two bytes of another encoding are UTF-8 by chance now and then, and a stray byte in UTF-8
// should spoil only its row.
bool is_mostly_utf8(std::string_view bytes) {
  int64_t lead = 0;
  bool any_is = false;
  while (!bytes.empty()) {
    const std::string_view line = bytes.substr(0, line_length(bytes, true).value_or(bytes.size()));
    bytes.remove_prefix(line.size());
    if (std::ranges::none_of(line, is_beyond_ascii)) continue;
    const size_t valid = valid_utf8_prefix(line);
    // A piece of the file may end within a character.
    const bool is_utf8 =
        valid == line.size() || (bytes.empty() && valid + 3 >= line.size() &&
                                 std::ranges::any_of(line.substr(0, valid), is_beyond_ascii));
    any_is = any_is || is_utf8;
    lead += is_utf8 ? 1 : -1;
  }
  return any_is && lead >= 0;
}

// uchardet's guess, as the code page in which Windows writes that script. For English with a few accents or
// curly quotes it names one rare Latin encoding or another, so those stand for Windows-1252.
std::string detect_encoding(std::string_view bytes) {
  constexpr std::pair<std::string_view, std::string_view> kCodePages[] = {
      {"SHIFT_JIS", "CP932"},           {"ISO-8859-9", "Windows-1254"},
      {"ISO-8859-7", "Windows-1253"},   {"ISO-8859-1", "Windows-1252"},
      {"ISO-8859-2", "Windows-1252"},   {"ISO-8859-3", "Windows-1252"},
      {"ISO-8859-4", "Windows-1252"},   {"ISO-8859-10", "Windows-1252"},
      {"ISO-8859-13", "Windows-1252"},  {"ISO-8859-15", "Windows-1252"},
      {"ISO-8859-16", "Windows-1252"},  {"MAC-CENTRALEUROPE", "Windows-1252"},
      {"IBM852", "Windows-1252"},       {"IBM865", "Windows-1252"},
      {"VISCII", "Windows-1252"},       {"WINDOWS-1258", "Windows-1252"},
      {"WINDOWS-1252", "Windows-1252"}, {"", "Windows-1252"}};
  const std::unique_ptr<uchardet, void (*)(uchardet_t)> detector(uchardet_new(), uchardet_delete);
  uchardet_handle_data(detector.get(), bytes.data(), bytes.size());
  uchardet_data_end(detector.get());
  const std::string_view guess = uchardet_get_charset(detector.get());
  const auto* page =
      std::ranges::find(kCodePages, guess, &std::pair<std::string_view, std::string_view>::first);
  return std::string(page == std::end(kCodePages) ? guess : page->second);
}

std::optional<std::string> encoding_by_mark(std::string_view start) {
  using namespace std::string_view_literals;
  if (start.starts_with(kByteOrderMark)) return "UTF-8";
  if (start.starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (start.starts_with("\0\0\xfe\xff"sv)) return "UTF-32BE";
  if (start.starts_with("\xff\xfe")) return "UTF-16LE";
  if (start.starts_with("\xfe\xff")) return "UTF-16BE";
  return std::nullopt;
}

// Rows begin with a bracket or a column's name, and in UTF-16 every other byte of ASCII is zero.
std::optional<std::string> encoding_by_zeros(std::string_view start) {
  if (start.size() < 4 || (start[0] == 0) == (start[1] == 0)) return std::nullopt;
  if (start[1] == 0 && start[2] != 0 && start[3] == 0) return "UTF-16LE";
  if (start[0] == 0 && start[2] == 0 && start[3] != 0) return "UTF-16BE";
  return std::nullopt;
}

}  // namespace

int64_t count_line_ends(std::string_view text) {
  int64_t count = 0;
  for (size_t at = text.find('\n'); at != std::string_view::npos; at = text.find('\n', at + 1)) ++count;
  for (size_t at = text.find('\r'); at != std::string_view::npos; at = text.find('\r', at + 1))
    count += text.substr(at).starts_with("\r\n") ? 0 : 1;
  return count;
}

std::optional<size_t> line_length(std::string_view text, bool is_all) {
  const size_t end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; }) - text.begin();
  if (end == text.size() || text.substr(end) == "\r")
    return is_all ? std::optional(text.size()) : std::nullopt;
  return end + (text.substr(end).starts_with("\r\n") ? 2 : 1);
}

std::optional<std::string> encoding_fault(std::string_view text, int64_t line) {
  const size_t valid = valid_utf8_prefix(text);
  if (valid == text.size()) return std::nullopt;
  return fmt::format("byte 0x{:02x} on line {} is not UTF-8. {}", static_cast<unsigned char>(text[valid]),
                     line + count_line_ends(text.substr(0, valid)), kEncodingRemedy);
}

TextStream::TextStream(ByteStream bytes, const std::optional<std::string>& encoding, Log log)
    : bytes_(std::move(bytes)), log_(std::move(log)) {
  std::optional<std::string> known = encoding_by_mark(bytes_.start());
  if (!known) known = encoding ? encoding : encoding_by_zeros(bytes_.start());
  if (!known) basis_ = Basis::kOnlyAscii;
  if (known && ascii_lower(*known) != "utf-8" && ascii_lower(*known) != "utf8") convert_from(*known);
  if (ahead(kByteOrderMark.size()).starts_with(kByteOrderMark)) skip(kByteOrderMark.size());
}

std::string TextStream::place(int64_t row, int64_t line) const {
  return fmt::format("{}, row {} (line {})", path().string(), row, line);
}

std::string_view TextStream::ahead(size_t wanted) {
  if (text_.size() - cursor_ < wanted) {
    text_.erase(0, std::exchange(cursor_, 0));
    while (text_.size() < wanted && read_piece()) {
    }
  }
  return std::string_view(text_).substr(cursor_);
}

void TextStream::skip(size_t bytes) {
  const std::string_view passed = std::string_view(text_).substr(cursor_, bytes);
  if (passed.empty()) return;
  line_ += count_line_ends(passed) - (after_return_ && passed.starts_with('\n') ? 1 : 0);
  after_return_ = passed.ends_with('\r');
  cursor_ += passed.size();
}

bool TextStream::read_piece() {
  const bool has_more = bytes_.read(raw_);
  if (basis_ == Basis::kOnlyAscii && std::ranges::any_of(raw_, is_beyond_ascii)) {
    guess_encoding();
  } else if (converter_) {
    convert(!has_more);
  }
  if (!converter_) text_ += std::exchange(raw_, {});
  return has_more;
}

void TextStream::convert_from(const std::string& encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (converter == reinterpret_cast<iconv_t>(-1)) {
    throw InputError(
        "{}: this system cannot read the encoding \"{}\". `iconv -l` lists the names for data.encoding",
        path().string(), excerpt(encoding));
  }
  converter_.reset(converter, iconv_close);
  encoding_ = encoding;
}

// Up to here the text was ASCII, on which all the encodings agree.
void TextStream::guess_encoding() {
  const size_t first = text_.size() + (std::ranges::find_if(raw_, is_beyond_ascii) - raw_.begin());
  bytes_.read(raw_);
  basis_ = is_mostly_utf8(raw_) ? Basis::kKnown : Basis::kGuessed;
  if (basis_ == Basis::kKnown) return;
  convert_from(detect_encoding(raw_));
  convert(false);
  const std::string_view before = std::string_view(text_).substr(0, first).substr(cursor_);
  log_.warn(
      "{} is not UTF-8, and is read as {}, so that line {} has `{}`. If that is wrong, set data.encoding",
      path().string(), encoding_, line_ + count_line_ends(before),
      excerpt(std::string_view(text_).substr(first - std::min<size_t>(before.size(), 12)), 30));
}

void TextStream::convert(bool is_last) {
  if (basis_ == Basis::kGuessed && is_mostly_utf8(raw_)) {
    refuse_encoding("the text is UTF-8 here, but was not further up",
                    {raw_.begin(), std::ranges::find_if(raw_, is_beyond_ascii)});
  }
  char* source = raw_.data();
  size_t source_left = raw_.size();
  size_t room = 4 * raw_.size();
  text_.resize(text_.size() + room);
  char* target = text_.data() + text_.size() - room;
  const bool stopped = iconv(converter_.get(), &source, &source_left, &target, &room) == SIZE_MAX;
  const bool is_invalid = stopped && (errno == EILSEQ || is_last);
  text_.resize(text_.size() - room);
  raw_.erase(0, raw_.size() - source_left);
  if (!is_invalid) return;
  refuse_encoding(basis_ == Basis::kGuessed
                      ? fmt::format("the text is neither UTF-8 nor {}", encoding_)
                      : fmt::format("the text is cut off, or is not {}", excerpt(encoding_)),
                  "");
}

// `before` lies between the converted text and the fault.
void TextStream::refuse_encoding(std::string_view cause, std::string_view before) const {
  const int64_t line =
      line_ + count_line_ends(std::string_view(text_).substr(cursor_)) + count_line_ends(before);
  throw InputError("{}, line {}: {}. {}", path().string(), line, cause, kEncodingRemedy);
}

std::string read_users_text(const fs::path& path) {
  constexpr size_t kMostBytes = 4 << 20;
  TextStream stream{ByteStream(path)};
  const std::string_view text = stream.ahead(kMostBytes + 1);
  if (text.size() > kMostBytes)
    throw InputError("{} is over the limit of {}. Shorten it", path.string(), format_bytes(kMostBytes));
  if (const std::optional<std::string> fault = encoding_fault(text, 1))
    throw InputError("{}: {}", path.string(), *fault);
  return std::string(text);
}

}  // namespace burnish
