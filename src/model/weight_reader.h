#pragma once

#include <set>
#include <string>

#include "model/weights.h"

namespace burnish {

// A matrix of the checkpoint, and the block of it that is wanted.
struct MatrixRequest {
  std::string name;
  int64_t rows = 0;
  int64_t columns = 0;
  MatrixCut cut;
  bool is_quantizable = false;

  bool is_whole() const { return cut.outputs.count == rows && cut.inputs.count == columns; }
};

// Checks tensors against the checkpoint and, unless the run is dry, streams them into the device's memory.
class WeightReader {
 public:
  WeightReader(Device& device, const ModelSpec& spec, const WeightSource& source)
      : device_(device), spec_(spec), source_(source), checkpoint_(source.checkpoint) {}

  // The block's shape and type, with no address yet.
  Matrix describe(const MatrixRequest& request);
  void fill(const MatrixRequest& request, const Matrix& matrix);

  // Some of a norm's weights or of a bias, in fp32, in memory of their own.
  Tensor row(const std::string& name, int64_t size, Extent wanted, float offset);

  // A tensor that nothing used means that the config describes some other model.
  void report_unused() const;

 private:
  std::span<std::byte> read(const StoredTensor& stored, int64_t first, int64_t count);
  void fill_dense(const StoredTensor& stored, const MatrixRequest& request, const Matrix& matrix);

  Device& device_;
  const ModelSpec& spec_;
  const WeightSource& source_;
  const Checkpoint* checkpoint_;
  std::set<std::string> used_;
  std::vector<std::byte> buffer_;
};

}  // namespace burnish
