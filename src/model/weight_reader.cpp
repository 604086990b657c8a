#include "model/weight_reader.h"

#include <algorithm>
#include <cstring>

namespace burnish {

Matrix WeightReader::describe(const Parameter& parameter, const MatrixCut& cut) const {
  Matrix format{.rows = cut.outputs.count, .columns = cut.inputs.count, .type = parameter.stored_type};
  format.nf4 = parameter.blocks_in_use(spec_, source_.quantize);
  if (format.nf4 && format.rows * format.columns < parameter.size())
    format.nf4 = blocks_of_cut(*format.nf4, parameter.shape[1], cut);
  return format;
}

// Reads whole rows, some at a time. Before packing, it moves the cut's columns of each row together.
void WeightReader::fill_dense(const StoredTensor& stored, const MatrixCut& cut, const Matrix& matrix) {
  const int64_t columns = stored.shape[1];
  constexpr int64_t kElementsAtOnce = 1 << 20;
  const int64_t step = round_up(divide_up(kElementsAtOnce, columns), Backend::kPackRows);
  const size_t element = size_of(matrix.type);
  const size_t kept = matrix.columns * element;  // of each row
  for (int64_t first = 0; first < matrix.rows; first += step) {
    const int64_t rows = std::min(step, matrix.rows - first);
    buffer_.resize(std::max(buffer_.size(), rows * columns * element));
    const std::span bytes(buffer_.data(), rows * columns * element);
    stored.read((cut.outputs.first + first) * columns * element, bytes);
    for (int64_t row = 0; row < rows && matrix.columns < columns; ++row)
      std::memmove(&bytes[row * kept], &bytes[(row * columns + cut.inputs.first) * element], kept);
    device_.backend().pack(bytes.first(rows * kept), first, matrix);
  }
}

// A matrix is quantized whole and then cut, so that every mesh computes with the same numbers.
void WeightReader::fill(const Parameter& parameter, const MatrixCut& cut, const Matrix& matrix) {
  const StoredTensor& stored = source_.checkpoint->tensor(parameter);
  Backend& backend = device_.backend();
  if (matrix.nf4) {
    Nf4Matrix values = source_.checkpoint->read_as_nf4(parameter);
    if (matrix.rows * matrix.columns < parameter.size()) values = cut_nf4(values, cut);
    backend.pack(values, matrix);
  } else {
    fill_dense(stored, cut, matrix);
  }
  // A GPU that shares the host's memory may be refused what the file's cached pages hold.
  if (backend.is_gpu() && backend.shares_host_memory()) stored.file->forget(stored.offset, stored.bytes);
}

Tensor WeightReader::read_vector(const Parameter& parameter, Extent wanted) const {
  const Tensor tensor = device_.tensor(1, wanted.count, MemoryUse::kWeights);
  if (device_.is_dry_run()) return tensor;
  std::vector<float> values(wanted.count);
  source_.checkpoint->tensor(parameter).read_floats(wanted.first, values);
  for (float& value : values) value += parameter.offset;
  device_.upload(values, tensor);
  return tensor;
}

}  // namespace burnish
