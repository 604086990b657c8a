#pragma once

#include "model/weights.h"

namespace burnish {

// Streams tensors from the checkpoint into the device's memory. A dry run only takes the room for them.
class WeightReader {
 public:
  WeightReader(Device& device, const ModelSpec& spec, const WeightSource& source)
      : device_(device), spec_(spec), source_(source) {}

  // The shape and type of a cut of a matrix, with no address yet.
  Matrix describe(const Parameter& parameter, const MatrixCut& cut) const;
  void fill(const Parameter& parameter, const MatrixCut& cut, const Matrix& matrix);

  // Reads some of a norm's weights or of a bias into an fp32 tensor of its own.
  Tensor read_vector(const Parameter& parameter, Extent wanted) const;

 private:
  void fill_dense(const StoredTensor& stored, const MatrixCut& cut, const Matrix& matrix);

  Device& device_;
  const ModelSpec& spec_;
  const WeightSource& source_;
  std::vector<std::byte> buffer_;
};

}  // namespace burnish
