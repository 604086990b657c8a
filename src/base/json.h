#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

// Objects keep their keys in order, as Python's do. Finding a key takes time linear in their number.
using Json = nlohmann::ordered_json;

// Far above real files, and far below what overflows the stack when a value is copied or printed.
inline constexpr int kMaxJsonDepth = 128;

// Throws an InputError that starts with `where` if the text is malformed or nested too deeply.
Json parse_json(std::string_view text, std::string_view where);

// Reads a file that must hold one object.
Json read_json_object(const std::filesystem::path& path);

std::vector<std::string> keys_of(const Json& object);

// The number at `key` of an object, or NaN if there is none.
double number_in(const Json& object, const std::string& key);

// Unlike ==, it compares objects whatever the order of their keys.
bool same_value(const Json& first, const Json& second);

// JSON text, on one line unless indented. Bytes that are not UTF-8 become U+FFFD.
std::string dump_json(const Json& value, int indent = -1);

// A string as it is, and any other value as JSON text.
std::string as_text(const Json& value);

// JSON that is one line for every reader: Python's splitlines also breaks at U+0085, U+2028 and U+2029.
std::string dump_json_line(const Json& value);

template <typename T>
Json value_or_null(const T& value) {
  return value;
}
template <typename T>
Json value_or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace burnish
