#include "model/weight_reader.h"

#include <algorithm>
#include <cstring>

#include "formats/nf4_files.h"

namespace burnish {

Matrix WeightReader::describe(const Parameter& parameter, const MatrixCut& cut) const {
  const std::string& name = parameter.stored_name;
  Matrix format{.rows = cut.outputs.count, .columns = cut.inputs.count, .type = spec_.storage.type};
  if (checkpoint_ == nullptr) {
    const auto& skipped = spec_.storage.unquantized_modules;
    const auto covers = [&](const std::string& module) {
      return name.find(module + ".") != std::string::npos;
    };
    if (parameter.may_quantize && std::none_of(skipped.begin(), skipped.end(), covers))
      format.nf4 = spec_.storage.nf4;
  } else if (is_quantized(checkpoint_->files(), name)) {
    format.nf4 = read_nf4_blocks(checkpoint_->files(), name);
  } else {
    format.type = checkpoint_->tensor(name, parameter.shape).float_type();
  }
  // What a 4-bit checkpoint left in 16 bits, it left so on purpose.
  if (parameter.may_quantize && source_.quantize && !spec_.storage.nf4 && !format.nf4)
    format.nf4 = Nf4Blocks{};
  if (format.nf4 && format.rows * format.columns < parameter.size())
    format.nf4 = blocks_of_cut(*format.nf4, parameter.shape[1], cut);
  return format;
}

// `first` and `count` are in elements. The result lasts until the next call.
std::span<std::byte> WeightReader::read(const StoredTensor& stored, int64_t first, int64_t count) {
  const size_t element = size_of(stored.float_type());
  buffer_.resize(std::max(buffer_.size(), count * element));
  const std::span bytes(buffer_.data(), count * element);
  stored.read(first * element, bytes);
  return bytes;
}

void WeightReader::fill_dense(const StoredTensor& stored, const MatrixCut& cut, const Matrix& matrix) {
  const int64_t columns = stored.shape[1];
  constexpr int64_t kElementsAtOnce = 1 << 20;
  const int64_t step = round_up(divide_up(kElementsAtOnce, columns), Backend::kPackRows);
  const size_t element = size_of(matrix.type);
  const size_t kept = matrix.columns * element;  // of each row
  for (int64_t first = 0; first < matrix.rows; first += step) {
    const int64_t rows = std::min(step, matrix.rows - first);
    const std::span bytes = read(stored, (cut.outputs.first + first) * columns, rows * columns);
    for (int64_t row = 0; row < rows && matrix.columns < columns; ++row)
      std::memmove(&bytes[row * kept], &bytes[(row * columns + cut.inputs.first) * element], kept);
    device_.backend().pack(bytes.first(rows * kept), first, matrix);
  }
}

// A matrix is quantized whole and then cut, so that every mesh computes with the same numbers.
void WeightReader::fill(const Parameter& parameter, const MatrixCut& cut, const Matrix& matrix) {
  const Safetensors& files = checkpoint_->files();
  const StoredTensor& stored = *files.find(parameter.stored_name);
  Backend& backend = device_.backend();
  if (matrix.nf4) {
    const auto read_wide = [&](int64_t first, std::span<float> values) {
      widen(matrix.type, read(stored, first, std::ssize(values)).data(), values);
    };
    Nf4Matrix values = is_quantized(files, stored.name)
                           ? read_nf4(files, stored.name, parameter.shape[0], parameter.shape[1])
                           : quantize_nf4(parameter.shape[0], parameter.shape[1], read_wide);
    if (matrix.rows * matrix.columns < parameter.size()) values = cut_nf4(values, cut);
    backend.pack(values, matrix);
  } else {
    fill_dense(stored, cut, matrix);
  }
  // A GPU that shares the host's memory may be refused what the file's cached pages hold.
  if (backend.is_gpu() && backend.shares_host_memory()) stored.file->forget(stored.offset, stored.bytes);
}

Tensor WeightReader::read_vector(const Parameter& parameter, Extent wanted) {
  const Tensor tensor = device_.tensor(1, wanted.count, MemoryUse::kWeights);
  if (checkpoint_ == nullptr) return tensor;
  const StoredTensor& stored = checkpoint_->tensor(parameter.stored_name, parameter.shape);
  if (device_.is_dry_run()) return tensor;
  std::vector<float> values(wanted.count);
  widen(stored.float_type(), read(stored, wanted.first, wanted.count).data(), values);
  for (float& value : values) value += parameter.offset;
  device_.upload(values, tensor);
  return tensor;
}

}  // namespace burnish
