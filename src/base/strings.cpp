#include "base/strings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>
#include <utility>

namespace burnish {
namespace {

constexpr std::string_view kWhiteSpace = " \t\n\v\f\r";

// How far the start of some bytes gets towards being a character.
struct Utf8Sequence {
  size_t length = 0;
  bool whole = false;
  bool unfinished = false;  // the bytes ran out first
};

Utf8Sequence scan_sequence(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0xc2 || lead > 0xf4) return {.length = 1, .whole = lead < 0x80};
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  // Narrower bounds on the second byte rule out overlong forms, surrogates and values past U+10FFFF.
  int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  int high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  for (size_t i = 1; i < length; ++i, low = 0x80, high = 0xbf) {
    if (i == bytes.size()) return {.length = i, .unfinished = true};
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (byte < low || byte > high) return {.length = i};
  }
  return {.length = length, .whole = true};
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool same = std::tolower(letter) == std::tolower(static_cast<unsigned char>(b[j - 1]));
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (same ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

std::string join(std::span<const std::string> words, std::string_view separator) {
  return fmt::format("{}", fmt::join(words, separator));
}

std::string_view trim(std::string_view text) { return trim_end(trim_start(text)); }

std::string_view trim_start(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
}

std::string_view trim_end(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

std::vector<std::string> split_at(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  for (size_t begin = 0; begin <= text.size(); begin += parts.back().size() + 1)
    parts.emplace_back(text.substr(begin, text.find_first_of(separators, begin) - begin));
  return parts;
}

std::string replace_all(std::string_view text, std::string_view part, std::string_view replacement) {
  std::string result;
  for (size_t at = 0; (at = text.find(part)) != std::string_view::npos; text.remove_prefix(at + part.size()))
    result.append(text.substr(0, at)).append(replacement);
  return result.append(text);
}

char take_one_of(std::string_view& text, std::string_view choices) {
  if (text.empty() || choices.find(text.front()) == std::string_view::npos) return 0;
  return std::exchange(text, text.substr(1)).front();
}

bool is_name_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

std::string ascii_lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

size_t valid_utf8_prefix(std::string_view bytes) {
  size_t length = 0;
  while (length < bytes.size()) {
    const bool is_ascii = (bytes[length] & 0x80) == 0;  // this common case needs no call
    const Utf8Sequence sequence = is_ascii ? Utf8Sequence{1, true} : scan_sequence(bytes.substr(length));
    if (!sequence.whole) break;
    length += sequence.length;
  }
  return length;
}

void drain_utf8(std::string& bytes, std::string& text) {
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const Utf8Sequence sequence = scan_sequence(rest);
    if (sequence.unfinished) break;
    text += sequence.whole ? rest.substr(0, sequence.length) : kReplacementCharacter;
    rest.remove_prefix(sequence.length);
  }
  bytes.erase(0, bytes.size() - rest.size());
}

std::string printable(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    if ((byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7f) {
      result += fmt::format("\\x{:02x}", byte);
    } else if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {  // the C1 controls, in UTF-8
      result += fmt::format("\\x{:02x}", next);
      ++i;
    } else {
      result += text[i];
    }
  }
  return result;
}

std::string excerpt(std::string_view text, size_t limit) {
  size_t end = std::min(limit, text.size());
  while (end > 0 && end < text.size() && (text[end] & 0xc0) == 0x80) --end;  // not inside a character
  const std::string result = replace_all(printable(text.substr(0, end)), "\n", "\\n");
  return end < text.size() ? result + "..." : result;
}

std::vector<std::string> nearest_names(std::string_view word, std::span<const std::string> candidates) {
  std::vector<std::pair<size_t, std::string>> scored;
  for (const std::string& candidate : candidates) {
    const size_t distance = edit_distance(word, candidate);
    if (distance <= std::max<size_t>(2, word.size() / 3)) scored.emplace_back(distance, candidate);
  }
  std::sort(scored.begin(), scored.end());
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min<size_t>(3, scored.size()); ++i) names.push_back(scored[i].second);
  return names;
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("/._-=").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  return "'" + replace_all(word, "'", "'\\''") + "'";
}

std::string format_count(int64_t count) {
  std::string digits = std::to_string(count);
  for (auto at = std::ssize(digits) - 3; at > (count < 0 ? 1 : 0); at -= 3) digits.insert(at, ",");
  return digits;
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

std::string format_bytes(uint64_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (bytes >= 1U << 30) return fmt::format("{:.2f} GiB", value / (1U << 30));
  if (bytes >= 1U << 20) return fmt::format("{:.{}f} MiB", value / (1U << 20), bytes >= 10U << 20 ? 0 : 1);
  if (bytes >= 1U << 10) return fmt::format("{:.0f} KiB", value / (1U << 10));
  return fmt::format("{} B", bytes);
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole >= 3600) return fmt::format("{}h {:02}m", whole / 3600, whole % 3600 / 60);
  if (whole >= 60) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}s", whole);
}

std::string in_words(std::string name) {
  std::ranges::replace(name, '_', ' ');
  return name;
}

std::string as_title(std::string name) {
  if (!name.empty()) name[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(name[0])));
  return in_words(std::move(name));
}

std::string with_line_breaks(std::string text) {
  constexpr std::string_view kLetters = "nrt\\";
  constexpr std::string_view kMeanings = "\n\r\t\\";
  for (size_t i = 0; i + 1 < text.size(); ++i) {
    const size_t letter = kLetters.find(text[i + 1]);
    if (text[i] == '\\' && letter != std::string_view::npos) text.replace(i, 2, 1, kMeanings[letter]);
  }
  return text;
}

}  // namespace burnish
