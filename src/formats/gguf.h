#pragma once

// Writes GGUF, version 3: typed metadata, a table of tensors, and then their data.

#include <string>
#include <vector>

#include "formats/ggml_types.h"
#include "formats/safetensors.h"

namespace burnish {

// Keys and values, encoded as they are added. Readers insist on each key's exact type, so the caller names
// it.
class GgufMetadata {
 public:
  void add_count(std::string_view key, uint32_t value);
  void add_integer(std::string_view key, int32_t value);
  void add_number(std::string_view key, float value);
  void add_flag(std::string_view key, bool value);
  void add_text(std::string_view key, std::string_view value);
  void add_flags(std::string_view key, const std::vector<bool>& values);
  void add_integers(std::string_view key, std::span<const int32_t> values);
  void add_numbers(std::string_view key, std::span<const float> values);
  void add_texts(std::string_view key, size_t count, const std::function<std::string(size_t)>& text_at);

  uint64_t count() const { return count_; }
  const std::string& bytes() const { return bytes_; }

 private:
  enum class Type : uint32_t { kU32 = 4, kI32 = 5, kF32 = 6, kBool = 7, kString = 8, kArray = 9 };

  template <typename Value>
  void add(std::string_view key, Type type, Value value);
  void start_array(std::string_view key, Type element, uint64_t count);

  uint64_t count_ = 0;
  std::string bytes_;
};

struct GgufTensor {
  std::string name;
  GgmlType type = GgmlType::kF32;
  Shape shape;  // outermost first, as in safetensors
  // Called once, when the tensor's turn comes. It gives its bytes in order, in pieces of any size.
  std::function<void(const ByteSink&)> write;

  uint64_t bytes() const;
};

struct GgufFile {
  GgufMetadata metadata;
  std::vector<GgufTensor> tensors;

  uint64_t bytes() const;
  void write(const fs::path& path) const;
};

}  // namespace burnish
