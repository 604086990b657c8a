#include "base/json.h"

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "base/json_builder.h"
#include "base/strings.h"

namespace burnish {
namespace {

bool nests_too_deeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string && c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if ((c == '[' || c == '{') && ++depth > kMaxJsonDepth) return true;
    if (c == ']' || c == '}') --depth;
  }
  return false;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view where) {
  if (nests_too_deeply(text)) throw InputError("{}: JSON nested more than {} deep", where, kMaxJsonDepth);
  JsonBuilder builder;
  if (Json::sax_parse(text, &builder)) return builder.take();
  std::string_view cause = builder.error();
  cause.remove_prefix(cause.find("] ") + 2);  // the library's error number
  throw InputError("{}: not valid JSON: {}", where, excerpt(cause, 240));
}

Json read_json_object(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  refuse_lfs_pointer(path, text);
  Json value = parse_json(text, path.string());
  if (!value.is_object()) {
    throw InputError("{}: expected a JSON object, found {}", path.string(), value.type_name());
  }
  return value;
}

std::vector<std::string> keys_of(const Json& object) {
  std::vector<std::string> keys;
  for (const auto& member : object.items()) keys.push_back(member.key());
  return keys;
}

double number_in(const Json& object, const std::string& key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_number() ? found->get<double>()
                                                     : std::numeric_limits<double>::quiet_NaN();
}

bool same_value(const Json& first, const Json& second) {
  if (first.is_array() && second.is_array()) return std::ranges::equal(first, second, same_value);
  if (!first.is_object() || !second.is_object()) return first == second;
  return first.size() == second.size() &&
         std::ranges::all_of(first.get_ref<const Json::object_t&>(), [&](const auto& member) {
           return second.contains(member.first) && same_value(member.second, second[member.first]);
         });
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string as_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : dump_json(value);
}

std::string dump_json_line(const Json& value) {
  constexpr std::pair<std::string_view, std::string_view> kBreaks[] = {
      {"\u0085", "\\u0085"}, {"\u2028", "\\u2028"}, {"\u2029", "\\u2029"}};
  std::string line = dump_json(value);
  for (const auto& [character, escape] : kBreaks) line = replace_all(line, character, escape);
  return line;
}

}  // namespace burnish
