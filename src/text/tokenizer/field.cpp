#include "text/tokenizer/field.h"

#include "base/json.h"
#include "base/strings.h"

namespace burnish::tokenizing {

struct Field::Document {
  std::string file;
  Json root;
};

Field::Field(const std::filesystem::path& file, Json document)
    : document_(std::make_shared<Document>(Document{file.string(), std::move(document)})),
      value_(&document_->root) {}

Field Field::read_if_exists(const std::filesystem::path& file) {
  if (is_taken(file)) return {file, read_json_object(file)};
  return Field(file, nullptr).child(nullptr, "");
}

Field::operator bool() const { return value_ != nullptr && !value_->is_null(); }
bool Field::is_string() const { return value_ != nullptr && value_->is_string(); }
bool Field::is_flag() const { return value_ != nullptr && value_->is_boolean(); }
bool Field::is_object() const { return value_ != nullptr && value_->is_object(); }
bool Field::is_list() const { return value_ != nullptr && value_->is_array(); }

Field Field::operator[](const std::string& key) const {
  require(!*this || is_object(), "an object");
  const Json* member = *this && value_->contains(key) ? &value_->at(key) : nullptr;
  return child(member, path_.empty() ? key : path_ + "." + key);
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  if (!*this) return {};
  require(is_object(), "an object");
  std::vector<std::pair<std::string, Field>> result;
  for (const auto& [key, member] : value_->get_ref<const Json::object_t&>()) {
    result.emplace_back(key, child(&member, path_.empty() ? excerpt(key) : path_ + "." + excerpt(key)));
  }
  return result;
}

std::vector<Field> Field::items() const {
  if (!*this) return {};
  require(is_list(), "a list");
  std::vector<Field> result;
  for (const Json& item : *value_)
    result.push_back(child(&item, fmt::format("{}[{}]", path_, result.size())));
  return result;
}

const std::string& Field::string() const {
  require(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

int32_t Field::index(int32_t limit) const {
  require(*this && value_->is_number_unsigned() && value_->get<uint64_t>() < static_cast<uint64_t>(limit),
          fmt::format("a whole number below {}", limit));
  return value_->get<int32_t>();
}

std::string Field::string_or(std::string_view fallback) const {
  return *this ? string() : std::string(fallback);
}

bool Field::flag_or(bool fallback) const {
  if (!*this) return fallback;
  require(is_flag(), "true or false");
  return value_->get<bool>();
}

double Field::number_or(double fallback) const {
  if (!*this) return fallback;
  require(value_->is_number(), "a number");
  return value_->get<double>();
}

std::string Field::where() const { return path_.empty() ? document_->file : document_->file + ": " + path_; }

Field Field::child(const Json* value, std::string path) const {
  Field field = *this;
  field.value_ = value;
  field.path_ = std::move(path);
  return field;
}

void Field::require(bool condition, std::string_view expected) const {
  if (condition) return;
  fail("expected {}, found {}. Correct the file, or download it again", expected,
       is_absent() ? "nothing" : excerpt(dump_json(*value_)));
}

}  // namespace burnish::tokenizing
