#include "train/reference_sums.h"

#include "base/error.h"
#include "formats/safetensors.h"

namespace burnish {
namespace {

constexpr const char* kReferenceSumsFile = "reference_sums.safetensors";

}  // namespace

void ReferenceSums::save(const fs::path& checkpoint) const {
  const StreamedTensor tensor{"sums", DType::kF32, {std::ssize(sums_), 2}, [&](const ByteSink& sink) {
                                sink(std::as_bytes(std::span(sums_)));
                              }};
  stream_safetensors(checkpoint / kReferenceSumsFile, {&tensor, 1});
}

// If the data has gained or lost rows that are left out, the others' numbers may have moved, and all are
// found anew.
void ReferenceSums::restore(const fs::path& checkpoint) {
  const fs::path path = checkpoint / kReferenceSumsFile;
  const Safetensors file({&path, 1});
  const StoredTensor* stored = file.find("sums");
  if (stored == nullptr)
    throw InputError("{} has no tensor named sums. Resume from an earlier checkpoint", path.string());
  const std::vector<float> values = stored->read_floats();
  if (values.size() != 2 * sums_.size()) return;
  for (size_t row = 0; row < sums_.size(); ++row) sums_[row] = {values[2 * row], values[2 * row + 1]};
}

}  // namespace burnish
