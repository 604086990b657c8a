#pragma once

#include <string>
#include <vector>

#include "base/json.h"

namespace burnish {

// Builds a value from the library's parser, in linear time. The library's own builder searches an object's
// keys for each new one, and copies its members as it grows. Of a key that repeats, the last value holds.
class JsonBuilder : public nlohmann::json_sax<Json> {
 public:
  Json take() { return std::move(values_.back()); }
  // The library's message, and the number of bytes that it had read.
  const std::string& error() const { return error_; }
  size_t error_offset() const { return error_offset_; }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& value) override { return add(std::move(value)); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool start_object(size_t /*size*/) override { return open(); }
  bool key(string_t& name) override;
  bool end_array() override;
  bool end_object() override;
  bool parse_error(size_t offset, const std::string& token, const Json::exception& error) override;

 protected:
  // Of the object that is being read.
  size_t keys_so_far() const { return keys_.size() - open_.back().first_key; }
  size_t depth() const { return open_.size(); }
  // Every value passes through `add`, a list or an object once it has ended.
  virtual bool add(Json value);
  bool open();
  // Parsing stops if this returns false.
  virtual bool accepts_repeated_key(const std::string& /*name*/) { return true; }

 private:
  struct Open {
    size_t first_value;
    size_t first_key;
  };

  std::vector<Json> values_;  // of all the lists and objects that are open
  std::vector<std::string> keys_;
  std::vector<Open> open_;
  std::string error_;
  size_t error_offset_ = 0;
};

}  // namespace burnish
