#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace burnish {

// Typed access to an object in a model's or an adapter's JSON file. A key that is missing or null takes the
// fallback, or is an error without one. Errors name the file and the key.
class JsonFields {
 public:
  explicit JsonFields(const std::filesystem::path& file)
      : JsonFields(read_json_object(file), file.string() + ": ") {}
  JsonFields(Json object, std::string where) : object_(std::move(object)), where_(std::move(where)) {}

  bool has(const std::string& key) const { return !raw(key).is_null(); }
  bool is_explicit_null(const std::string& key) const { return object_.contains(key) && !has(key); }
  Json raw(const std::string& key) const { return object_.value(key, Json()); }

  // Far above any real size, and small enough that products of two stay in range.
  static constexpr int64_t kMaxSize = 1 << 30;
  int64_t size(const std::string& key, std::optional<int64_t> fallback = {}, int64_t min = 1,
               int64_t max = kMaxSize) const;
  // A list of whole numbers, of `count` if that is given.
  std::vector<int64_t> sizes(const std::string& key, int64_t min, std::optional<size_t> count = {}) const;
  double positive(const std::string& key, std::optional<double> fallback = {}) const;
  std::vector<double> positives(const std::string& key, size_t count) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {}) const;
  std::vector<std::string> texts(const std::string& key) const;
  // One token id or a list of them; none if missing.
  std::vector<int32_t> ids(const std::string& key) const;
  // Empty if missing.
  JsonFields section(const std::string& key) const;

  [[noreturn]] void refuse(const std::string& key, std::string_view complaint) const;

 private:
  Json object_;
  std::string where_;
};

}  // namespace burnish
