#include "rewards/json_match.h"

#include "base/error.h"
#include "base/strings.h"

namespace burnish {
namespace {

using Leaves = std::map<std::vector<std::string>, const Json*>;

void add_leaves(const Json& value, std::vector<std::string>& path, Leaves& leaves) {
  if (!value.is_object() || value.empty()) leaves[path] = &value;
  if (!value.is_object()) return;
  for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
    path.push_back(key);
    add_leaves(member, path, leaves);
    path.pop_back();
  }
}

}  // namespace

std::optional<Json> json_in(std::string_view text) try {
  return std::optional<Json>(std::in_place, parse_json(text, ""));
} catch (const InputError&) {
  return std::nullopt;
}

std::map<std::string, bool> match_fields(const Json& expected, const std::optional<Json>& given) {
  std::vector<std::string> start;
  Leaves right;
  Leaves found;
  add_leaves(expected, start, right);
  if (given && given->is_object() == expected.is_object() && (!given->empty() || expected.empty()))
    add_leaves(*given, start, found);
  std::map<std::string, bool> fields;
  for (const Leaves* leaves : {&right, &found}) {
    for (const auto& [path, value] : *leaves) {
      const bool is_alike =
          right.contains(path) && found.contains(path) && same_value(*right[path], *found[path]);
      bool& field = fields.try_emplace(join(path, "."), true).first->second;
      field = field && is_alike;
    }
  }
  return fields;
}

}  // namespace burnish
