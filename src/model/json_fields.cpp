#include "model/json_fields.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/strings.h"

namespace burnish {
namespace {

bool is_positive_number(const Json& value) { return value.is_number() && value.get<double>() > 0; }

template <typename Predicate>
bool is_list_of(const Json& value, Predicate predicate) {
  return value.is_array() && std::ranges::all_of(value, predicate);
}

}  // namespace

void JsonFields::refuse(const std::string& key, std::string_view complaint) const {
  throw InputError("{}{} is {}: {}", where_, key,
                   object_.contains(key) ? excerpt(dump_json(raw(key))) : "missing", complaint);
}

int64_t JsonFields::size(const std::string& key, std::optional<int64_t> fallback, int64_t min,
                         int64_t max) const {
  if (!has(key) && fallback) return *fallback;
  const double value = raw(key).is_number() ? raw(key).get<double>() : NAN;
  if (!(value >= min && value <= max && value == std::floor(value))) {
    refuse(key, fmt::format("expected a whole number from {} to {}", min, format_count(max)));
  }
  return static_cast<int64_t>(value);
}

std::vector<int64_t> JsonFields::sizes(const std::string& key, int64_t min,
                                       std::optional<size_t> count) const {
  const auto is_size = [&](const Json& item) {
    return item.is_number_integer() && item >= min && item <= kMaxSize;
  };
  if (!is_list_of(raw(key), is_size) || raw(key).size() != count.value_or(raw(key).size()))
    refuse(key, fmt::format("expected a list of {}whole numbers from {} on",
                            count ? fmt::format("{} ", *count) : "", min));
  return raw(key);
}

double JsonFields::positive(const std::string& key, std::optional<double> fallback) const {
  if (!has(key) && fallback) return *fallback;
  if (!is_positive_number(raw(key))) refuse(key, "expected a number above 0");
  return raw(key);
}

std::vector<double> JsonFields::positives(const std::string& key, size_t count) const {
  if (!is_list_of(raw(key), is_positive_number) || raw(key).size() != count) {
    refuse(key, fmt::format("expected a list of {} numbers above 0", count));
  }
  return raw(key);
}

bool JsonFields::flag(const std::string& key, bool fallback) const {
  if (!has(key)) return fallback;
  if (!raw(key).is_boolean()) refuse(key, "expected true or false");
  return raw(key);
}

std::string JsonFields::text(const std::string& key, const std::optional<std::string>& fallback) const {
  if (!has(key) && fallback) return *fallback;
  if (!raw(key).is_string()) refuse(key, "expected text");
  return raw(key);
}

std::vector<std::string> JsonFields::texts(const std::string& key) const {
  if (!has(key)) return {};
  if (!is_list_of(raw(key), &Json::is_string)) refuse(key, "expected a list of texts");
  return raw(key);
}

std::vector<int32_t> JsonFields::ids(const std::string& key) const {
  if (!has(key)) return {};
  const Json list = raw(key).is_array() ? raw(key) : Json::array({raw(key)});
  if (!is_list_of(list, [](const Json& item) { return item.is_number_integer() && item <= kMaxSize; })) {
    refuse(key, "expected a token id or a list of them");
  }
  return list;
}

JsonFields JsonFields::section(const std::string& key) const {
  if (has(key) && !raw(key).is_object()) refuse(key, "expected an object");
  return {has(key) ? raw(key) : Json::object(), where_ + key + "."};
}

}  // namespace burnish
