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
  adapter_.emplace(device, model.spec, model.adapter->spec(), model.ranks())
      .copy_from(device, *model.adapter);
  if (!file_) return;
  const ParameterSet& set = adapter_->parameter_set();
  const Safetensors file({&*file_, 1});
  const StoredTensor* stored = file.find("parameters");
  if (stored == nullptr)
    throw InputError("{} has no tensor named parameters. Use an earlier checkpoint", file_->string());
  stored->expect_shape({1, set.used()});
  set.upload(device.backend(), set.values(), {0, set.used()}, [&](int64_t first, std::span<std::byte> piece) {
    stored->read_floats(first, {reinterpret_cast<float*>(piece.data()), piece.size() / sizeof(float)});
  });
}

void ReferenceAdapter::save(Backend& backend, const fs::path& folder) const {
  if (!adapter_) return;
  const ParameterSet& set = adapter_->parameter_set();
  const auto write = [&](const ByteSink& sink) {
    set.download(backend, set.values(), {0, set.used()}, sink);
  };
  const StreamedTensor tensor{"parameters", DType::kF32, {1, set.used()}, write};
  stream_safetensors(folder / kFile, {&tensor, 1});
}

}  // namespace burnish
