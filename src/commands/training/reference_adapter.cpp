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
  const Tensor& parameters = adapter_.emplace(device, model.spec, model.adapter->spec()).parameters();
  if (!file_) return device.upload(device.download(model.adapter->parameters()), parameters);
  const Safetensors file({&*file_, 1});
  const StoredTensor* stored = file.find("parameters");
  if (stored == nullptr)
    throw InputError("{} has no tensor named parameters. Use an earlier checkpoint", file_->string());
  stored->expect_shape({parameters.rows, parameters.columns});
  device.upload(stored->read_floats(), parameters);
}

void ReferenceAdapter::save(Backend& backend, const fs::path& folder) const {
  if (!adapter_) return;
  const Tensor& parameters = adapter_->parameters();
  std::vector<std::byte> bytes(parameters.bytes());
  backend.download(parameters, bytes);
  const StreamedTensor tensor{
      "parameters", DType::kF32, {1, parameters.columns}, [&](const ByteSink& sink) { sink(bytes); }};
  stream_safetensors(folder / kFile, {&tensor, 1});
}

}  // namespace burnish
