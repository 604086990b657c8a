#include "data/rows/columns.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/strings.h"
#include "data/sources/file_layout.h"

namespace burnish {
namespace {

// No-break spaces go too, which come with names that are copied from a web page.
std::string plain_column_name(std::string_view name) {
  constexpr std::string_view kNoBreakSpace = "\u00a0";
  for (name = trim(name); name.starts_with(kNoBreakSpace);) name = trim(name.substr(kNoBreakSpace.size()));
  while (name.ends_with(kNoBreakSpace)) name = trim(name.substr(0, name.size() - kNoBreakSpace.size()));
  std::string plain = ascii_lower(name);
  for (char& c : plain) c = c == ' ' || c == '-' ? '_' : c;
  return plain;
}

}  // namespace

bool same_column(std::string_view first, std::string_view second) {
  return plain_column_name(first) == plain_column_name(second);
}

Columns::Columns(const Json& row, std::span<const std::string> ignored) : row_(row) {
  columns_.reserve(row.size());
  for (const auto& [name, value] : row.get_ref<const Json::object_t&>())
    columns_.push_back({plain_column_name(name), &name, &value});
  for (const std::string& name : ignored) {
    std::erase_if(columns_,
                  [plain = plain_column_name(name)](const Column& one) { return one.plain_name == plain; });
  }
}

std::string Columns::find(std::string_view name, bool null_counts) const {
  const std::string plain = plain_column_name(name);
  const std::string* found = nullptr;
  for (const Column& column : columns_) {
    if (column.plain_name != plain || (column.value->is_null() && !null_counts)) continue;
    if (found == nullptr || *column.name == name) found = column.name;
  }
  return found == nullptr ? "" : *found;
}

std::string Columns::find_filled(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    for (const Column& column : columns_) {
      if (column.plain_name == name && !is_blank(*column.value)) return *column.name;
    }
  }
  return "";
}

bool is_blank(const Json& value) {
  if (!value.is_string()) return value.empty();
  const std::string_view text = trim(value.get_ref<const std::string&>());
  return text.empty() || text == "[]" || text == "{}";
}

std::string list_columns(const Json& row) { return list_column_names(keys_of(row)); }

std::string list_column_names(const std::vector<std::string>& names) {
  constexpr size_t kMostColumnsListed = 20;
  return names.empty() ? "none" : list_some(names, kMostColumnsListed);
}

std::string column_place(std::string_view column) { return fmt::format("column \"{}\"", excerpt(column)); }

// A comma or a bracket needs the quotes of the overrides' own grammar too.
std::string column_override(std::string_view key, const std::string& column) {
  const bool is_word = std::ranges::all_of(
      column, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; });
  return is_word ? fmt::format("{}={}", spelled(key), excerpt(column))
                 : fmt::format("\"{}='{}'\"", spelled(key), excerpt(column));
}

std::string describe_value(const Json& value) {
  if (value.is_array()) return value.empty() ? "an empty list" : "a list";
  if (value.is_object()) return "an object";
  if (value.is_binary()) return "bytes that are not UTF-8";
  if (value.is_string())
    return fmt::format("the text \"{}\"", excerpt(value.get_ref<const std::string&>(), 40));
  return (value.is_number() ? "the number " : "") + dump_json(value);
}

Json parsed_if_text(const Json& value, std::string_view place) {
  if (!value.is_string()) return value;
  const std::string_view text = trim(value.get_ref<const std::string&>());
  if (text.starts_with("[{'") || text.starts_with("{'") || text.starts_with("[['"))
    throw InputError("{}: it is in Python's notation, not JSON. Save the rows as JSON Lines or Parquet",
                     place);
  return parse_json(text, place);
}

std::string text_in(const Json& value, std::string_view place) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_integer()) return value.dump();
  throw InputError("{}: expected text, found {}. {}", place, describe_value(value),
                   value.is_null()
                       ? "Fill it in, or remove the row"
                       : phrase("Write it as a string, in quotes, or make text of it with a template "
                                "such as @data.completion_template"));
}

size_t rough_bytes(const Json& value) {
  size_t bytes = 64;
  if (value.is_string()) return bytes + value.get_ref<const std::string&>().size();
  if (value.is_binary()) return bytes + value.get_binary().size();
  if (!value.is_structured()) return sizeof(Json);
  for (const Json& item : value) bytes += rough_bytes(item);
  return bytes;
}

}  // namespace burnish
