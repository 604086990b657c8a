#pragma once

#include "model/weights.h"

namespace burnish {

// Checks tensors against the checkpoint and, unless the run is dry, streams them into the device's memory.
class WeightReader {
 public:
  WeightReader(Device& device, const ModelSpec& spec, const WeightSource& source)
      : device_(device), spec_(spec), source_(source), checkpoint_(source.checkpoint) {}

  // The shape and type of a cut of a matrix, with no address yet.
  Matrix describe(const Parameter& parameter, const MatrixCut& cut) const;
  void fill(const Parameter& parameter, const MatrixCut& cut, const Matrix& matrix);

  // Reads some of a norm's weights or of a bias into an fp32 tensor of its own.
  Tensor read_vector(const Parameter& parameter, Extent wanted);

 private:
  std::span<std::byte> read(const StoredTensor& stored, int64_t first, int64_t count);
  void fill_dense(const StoredTensor& stored, const MatrixCut& cut, const Matrix& matrix);

  Device& device_;
  const ModelSpec& spec_;
  const WeightSource& source_;
  const Checkpoint* checkpoint_;
  std::vector<std::byte> buffer_;
};

}  // namespace burnish
