#include "model/weight_reader.h"

#include <algorithm>
#include <cstring>

#include "base/strings.h"
#include "formats/nf4_files.h"

namespace burnish {

Matrix WeightReader::describe(const MatrixRequest& request) {
  const std::string& name = request.name;
  Matrix format{
      .rows = request.cut.outputs.count, .columns = request.cut.inputs.count, .type = spec_.storage.type};
  if (checkpoint_ == nullptr) {
    const auto& skipped = spec_.storage.unquantized_modules;
    const auto covers = [&](const std::string& module) {
      return name.find(module + ".") != std::string::npos;
    };
    if (request.is_quantizable && std::none_of(skipped.begin(), skipped.end(), covers))
      format.nf4 = spec_.storage.nf4;
  } else if (is_quantized(checkpoint_->files(), name)) {
    format.nf4 = read_nf4_blocks(checkpoint_->files(), name);
  } else {
    format.type = checkpoint_->tensor(name, {request.rows, request.columns}).float_type();
  }
  // What a 4-bit checkpoint left in 16 bits, it left so on purpose.
  if (request.is_quantizable && source_.quantize && !spec_.storage.nf4 && !format.nf4)
    format.nf4 = Nf4Blocks{};
  if (format.nf4 && !request.is_whole())
    format.nf4 = blocks_of_cut(*format.nf4, request.columns, request.cut);
  used_.insert(name);
  return format;
}

// In elements. They last until the next call.
std::span<std::byte> WeightReader::read(const StoredTensor& stored, int64_t first, int64_t count) {
  const size_t element = size_of(stored.float_type());
  buffer_.resize(std::max(buffer_.size(), count * element));
  const std::span bytes(buffer_.data(), count * element);
  stored.read(first * element, bytes);
  return bytes;
}

void WeightReader::fill_dense(const StoredTensor& stored, const MatrixRequest& request,
                              const Matrix& matrix) {
  constexpr int64_t kElementsAtOnce = 1 << 20;
  const int64_t step = round_up(divide_up(kElementsAtOnce, request.columns), Backend::kPackRows);
  const size_t element = size_of(matrix.type);
  const size_t kept = matrix.columns * element;  // of each row
  for (int64_t first = 0; first < matrix.rows; first += step) {
    const int64_t rows = std::min(step, matrix.rows - first);
    const std::span bytes =
        read(stored, (request.cut.outputs.first + first) * request.columns, rows * request.columns);
    for (int64_t row = 0; row < rows && matrix.columns < request.columns; ++row)
      std::memmove(&bytes[row * kept], &bytes[(row * request.columns + request.cut.inputs.first) * element],
                   kept);
    device_.backend().pack(bytes.first(rows * kept), first, matrix);
  }
}

// A matrix is quantized whole and then cut, so that every mesh computes with the same numbers.
void WeightReader::fill(const MatrixRequest& request, const Matrix& matrix) {
  const Safetensors& files = checkpoint_->files();
  const StoredTensor& stored = *files.find(request.name);
  Backend& backend = device_.backend();
  if (matrix.nf4) {
    const auto read_wide = [&](int64_t first, std::span<float> values) {
      widen(matrix.type, read(stored, first, std::ssize(values)).data(), values);
    };
    Nf4Matrix values = is_quantized(files, request.name)
                           ? read_nf4(files, request.name, request.rows, request.columns)
                           : quantize_nf4(request.rows, request.columns, read_wide);
    if (!request.is_whole()) values = cut_nf4(values, request.cut);
    backend.pack(values, matrix);
  } else {
    fill_dense(stored, request, matrix);
  }
  // A GPU that shares the host's memory may be refused what the file's cached pages hold.
  if (backend.is_gpu() && backend.shares_host_memory()) stored.file->forget(stored.offset, stored.bytes);
}

Tensor WeightReader::row(const std::string& name, int64_t size, Extent wanted, float offset) {
  const Tensor tensor = device_.tensor(1, wanted.count, MemoryUse::kWeights);
  if (checkpoint_ == nullptr) return tensor;
  used_.insert(name);
  const StoredTensor& stored = checkpoint_->tensor(name, {size});
  if (device_.is_dry_run()) return tensor;
  std::vector<float> values(wanted.count);
  widen(stored.float_type(), read(stored, wanted.first, wanted.count).data(), values);
  for (float& value : values) value += offset;
  device_.upload(values, tensor);
  return tensor;
}

void WeightReader::report_unused() const {
  std::vector<std::string> unused;
  for (const auto& entry : checkpoint_->files().tensors()) {
    const std::string& name = entry.first;
    const auto mentions = [&](const char* part) { return name.find(part) != std::string::npos; };
    const std::string owner = mentions(".weight.") ? name.substr(0, name.find(".weight.") + 7) : name;
    if (!used_.contains(owner) && !mentions("lm_head.") && !mentions("rotary_emb.") &&
        !is_of_vision_half(name))
      unused.push_back(name);
  }
  if (unused.empty()) return;
  source_.log.warn(
      "{}: the config has no place for {} in the checkpoint, such as {}. Check that it came with these "
      "weights",
      checkpoint_->name(), counted(std::ssize(unused), "tensor"), excerpt(unused.front(), 200));
}

}  // namespace burnish
