#include "formats/gguf.h"

#include "base/tensor.h"
#include "formats/byte_reader.h"

namespace burnish {
namespace {

constexpr uint32_t kGgufVersion = 3;
constexpr int64_t kGgufAlignment = 32;  // of each tensor's data, where no key says otherwise

void put_text(std::string_view text, std::string& bytes) {
  bytes += fixed_width_bytes<uint64_t>(text.size());
  bytes += text;
}

std::string padding_after(uint64_t bytes) {
  std::string zeros(round_up(bytes, kGgufAlignment) - bytes, '\0');
  return zeros;
}

std::string gguf_header(const GgufFile& file) {
  std::string bytes = "GGUF";
  bytes += fixed_width_bytes(kGgufVersion);
  bytes += fixed_width_bytes<uint64_t>(file.tensors.size());
  bytes += fixed_width_bytes(file.metadata.count());
  bytes += file.metadata.bytes();
  uint64_t offset = 0;  // from the end of the header
  for (const GgufTensor& tensor : file.tensors) {
    put_text(tensor.name, bytes);
    bytes += fixed_width_bytes<uint32_t>(tensor.shape.size());
    for (const int64_t size : Shape(tensor.shape.rbegin(), tensor.shape.rend()))
      bytes += fixed_width_bytes(size);
    bytes += fixed_width_bytes(tensor.type);
    bytes += fixed_width_bytes(offset);
    offset += round_up(tensor.bytes(), kGgufAlignment);
  }
  bytes += padding_after(bytes.size());
  return bytes;
}

}  // namespace

template <typename Value>
void GgufMetadata::add(std::string_view key, Type type, Value value) {
  ++count_;
  put_text(key, bytes_);
  bytes_ += fixed_width_bytes(type);
  bytes_ += fixed_width_bytes(value);
}

void GgufMetadata::start_array(std::string_view key, Type element, uint64_t count) {
  add(key, Type::kArray, element);
  bytes_ += fixed_width_bytes(count);
}

void GgufMetadata::add_count(std::string_view key, uint32_t value) { add(key, Type::kU32, value); }
void GgufMetadata::add_integer(std::string_view key, int32_t value) { add(key, Type::kI32, value); }
void GgufMetadata::add_number(std::string_view key, float value) { add(key, Type::kF32, value); }
void GgufMetadata::add_flag(std::string_view key, bool value) {
  add<uint8_t>(key, Type::kBool, value ? 1 : 0);
}

void GgufMetadata::add_text(std::string_view key, std::string_view value) {
  add<uint64_t>(key, Type::kString, value.size());
  bytes_ += value;
}

void GgufMetadata::add_flags(std::string_view key, const std::vector<bool>& values) {
  start_array(key, Type::kBool, values.size());
  for (const bool value : values) bytes_ += static_cast<char>(value);
}

void GgufMetadata::add_integers(std::string_view key, std::span<const int32_t> values) {
  start_array(key, Type::kI32, values.size());
  for (const int32_t value : values) bytes_ += fixed_width_bytes(value);
}

void GgufMetadata::add_numbers(std::string_view key, std::span<const float> values) {
  start_array(key, Type::kF32, values.size());
  for (const float value : values) bytes_ += fixed_width_bytes(value);
}

void GgufMetadata::add_texts(std::string_view key, size_t count,
                             const std::function<std::string(size_t)>& text_at) {
  start_array(key, Type::kString, count);
  for (size_t i = 0; i < count; ++i) put_text(text_at(i), bytes_);
}

uint64_t GgufTensor::bytes() const { return layout_of(type).bytes(count_elements(shape)); }

uint64_t GgufFile::bytes() const {
  uint64_t total = gguf_header(*this).size();
  for (const GgufTensor& tensor : tensors) total += round_up(tensor.bytes(), kGgufAlignment);
  return total;
}

void GgufFile::write(const fs::path& path) const {
  AtomicFile file(path);
  file.write(gguf_header(*this));
  for (const GgufTensor& tensor : tensors) {
    tensor.write([&](std::span<const std::byte> piece) { file.write(piece); });
    file.write(padding_after(tensor.bytes()));
  }
  file.commit();
}

}  // namespace burnish
