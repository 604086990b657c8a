#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

std::string join(std::span<const std::string> words, std::string_view separator = ", ");

// Without the white space at both ends, at the start, and at the end.
std::string_view trim(std::string_view text);
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

std::string ascii_lower(std::string_view text);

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
