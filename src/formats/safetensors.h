#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/files.h"

namespace burnish {

using Shape = std::vector<int64_t>;

int64_t count_elements(const Shape& shape);

// "[576, 1536]"
std::string format_shape(const Shape& shape);

// "bfloat16", as a config spells it.
std::string_view torch_name(DType type);

struct Fp8Scales;

// One tensor in a safetensors file. Its bytes stay on disk until asked for.
struct StoredTensor {
  std::string name;
  std::string dtype;  // as the file spells it: "BF16"
  Shape shape;
  std::shared_ptr<const InputFile> file;
  uint64_t offset = 0;  // from the start of the file
  uint64_t bytes = 0;
  std::shared_ptr<const Fp8Scales> fp8;  // if set, it reads as the wider type that these name
  // A table that has grown has more rows than its `bytes` hold. Each of them reads as this one.
  std::shared_ptr<const std::vector<std::byte>> spare_row;

  // "PATH: tensor NAME", to start a message with.
  std::string where() const;
  void expect_shape(const Shape& expected) const;
  // Refuses all but fp32, bf16 and fp16.
  DType float_type() const;

  std::vector<std::byte> read() const;
  void read(uint64_t first_byte, std::span<std::byte> into) const { file->read(offset + first_byte, into); }
  // In its float_type.
  void read_elements(int64_t first_element, std::span<std::byte> into) const;
  std::vector<float> read_floats() const;
  void read_floats(int64_t first_element, std::span<float> into) const;
};

// The tensors of one file, or of the shards of one checkpoint. Opening checks each header against its file.
class Safetensors {
 public:
  explicit Safetensors(std::span<const fs::path> files);

  const StoredTensor* find(const std::string& name) const;
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

  // Each FP8 matrix absorbs the tensors of its scales, and from now on reads as `type`. `block` is the shape
  // of the weights that share a scale; if empty, it follows from the number of scales.
  void widen_fp8(DType type, const Shape& block);

 private:
  void add_file(const fs::path& path);

  std::map<std::string, StoredTensor> tensors_;
};

using ByteSink = std::function<void(std::span<const std::byte>)>;

// A tensor that is never whole in memory.
struct StreamedTensor {
  std::string name;
  DType type = DType::kF32;
  Shape shape;
  // Called once, when the tensor's turn comes. It gives its bytes in order, in pieces of any size.
  std::function<void(const ByteSink&)> write;

  uint64_t bytes() const;
};

void stream_safetensors(const fs::path& path, std::span<const StreamedTensor> tensors);

}  // namespace burnish
