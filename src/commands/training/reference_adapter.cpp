#include "commands/training/reference_adapter.h"

#include "formats/safetensors.h"

namespace burnish {

ReferenceAdapter::ReferenceAdapter(const std::optional<fs::path>& record) {
  if (record && fs::exists(*record / kFile)) file_ = *record / kFile;
}

ReferenceAdapter::ReferenceAdapter(const LoadedModel& model, const RunStart& start, bool is_wanted)
    : ReferenceAdapter(start.resumption ? std::optional(start.resumption->checkpoint.folder) : std::nullopt) {
  copies_start_ = is_wanted && !start.resumption && !model.has_new_adapter();
}

void ReferenceAdapter::load(Device& device, const Model& model) {
  if (!exists()) return;
  adapter_.emplace(device, model.spec, model.adapter->spec()).copy_from(device, *model.adapter);
  if (!file_) return;
  const Tensor& parameters = adapter_->parameters();
  const Safetensors file({&*file_, 1});
  const StoredTensor* stored = file.find("parameters");
  if (stored == nullptr)
    throw InputError("{} has no tensor named parameters. Use an earlier checkpoint", file_->string());
  stored->expect_shape({parameters.rows, parameters.columns});
  for_each_piece(parameters, [&](const Tensor& piece, int64_t first) {
    std::vector<float> values(piece.size());
    stored->read_floats(first, values);
    device.upload(values, piece);
  });
}

void ReferenceAdapter::save(Backend& backend, const fs::path& folder) const {
  if (!adapter_) return;
  const Tensor& parameters = adapter_->parameters();
  const auto write = [&](const ByteSink& sink) {
    for_each_piece(parameters, [&](const Tensor& piece, int64_t /*first*/) {
      std::vector<std::byte> bytes(piece.bytes());
      backend.download(piece, bytes);
      sink(bytes);
    });
  };
  const StreamedTensor tensor{"parameters", DType::kF32, {1, parameters.columns}, write};
  stream_safetensors(folder / kFile, {&tensor, 1});
}

}  // namespace burnish
