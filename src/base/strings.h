#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
inline constexpr std::string_view kReplacementCharacter = "\xef\xbf\xbd";

std::string join(std::span<const std::string> words, std::string_view separator = ", ");

// Without the white space at both ends, at the start, and at the end.
std::string_view trim(std::string_view text);
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

// The parts between any of the `separators`, with the empty ones. There is always at least one.
std::vector<std::string> split_at(std::string_view text, std::string_view separators);

// `part` must not be empty.
std::string replace_all(std::string_view text, std::string_view part, std::string_view replacement);

// Removes and returns the first character of `text` if it is one of `choices`. Returns 0 if it is not.
char take_one_of(std::string_view& text, std::string_view choices);

// The number that is the whole of `text`, if it is one and fits. An integer's base may follow the text.
template <typename Number>
std::optional<Number> parse_number(std::string_view text, auto... base) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

// Whether `c` is an ASCII letter, a digit or an underscore.
bool is_name_letter(char c);

std::string ascii_lower(std::string_view text);

// The length of the longest start of `bytes` that is UTF-8.
size_t valid_utf8_prefix(std::string_view bytes);

// Moves `bytes` to the end of `text`, with U+FFFD for each broken character, as Rust and Python do. A last
// character that further bytes could complete stays in `bytes`.
void drain_utf8(std::string& bytes, std::string& text);

// `text` with control characters other than line feed and tab spelled out, so that it cannot steer a
// terminal.
std::string printable(std::string_view text);

// At most about `limit` bytes of `text` on one line, for quoting in a message.
std::string excerpt(std::string_view text, size_t limit = 60);

// The candidates that `word` may be a misspelling of, the likeliest first; three at most.
std::vector<std::string> nearest_names(std::string_view word, std::span<const std::string> candidates);

// `word`, quoted if need be, so that a suggested command can be pasted into a shell.
std::string shell_word(const std::string& word);

// "1,234,567"
std::string format_count(int64_t count);

// "1 row", "1,024 rows"
std::string counted(int64_t count, std::string_view noun);

// "269 MiB", "4.21 GiB"
std::string format_bytes(uint64_t bytes);

// "42s", "3m 07s", "2h 05m"
std::string format_duration(double seconds);

// "exact_match" becomes "exact match", and "Exact match".
std::string in_words(std::string name);
std::string as_title(std::string name);

// A shell makes a real line feed hard to type, so \n, \r, \t and \\ stand for what they do in C.
std::string with_line_breaks(std::string text);

}  // namespace burnish
