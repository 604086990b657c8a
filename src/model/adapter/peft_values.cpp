// The values of PEFT's tensors, to and from an Adapter.

#include <algorithm>

#include "base/error.h"
#include "model/adapter/lora_options.h"
#include "model/adapter/peft.h"

namespace burnish {
namespace {

// Calls visit(place in `up`, place in B) for each element. An expert's rank j is B's column j * experts +
// expert.
void for_each_place(int64_t experts, int64_t rank, int64_t outputs, const auto& visit) {
  for (int64_t row = 0; row < experts * rank; ++row) {
    const int64_t column = row % rank * experts + row / rank;
    for (int64_t output = 0; output < outputs; ++output)
      visit(row * outputs + output, output * experts * rank + column);
  }
}

class PeftTensors {
 public:
  PeftTensors(const Device& device, const ModelSpec& model, const Adapter& adapter)
      : device_(device), model_(model), adapter_(adapter) {}

  void add_pairs() {
    const ParameterTable table = adapted_parameters(model_, adapter_.spec());
    std::vector<const Parameter*> adapted(table.size());
    std::ranges::transform(table, adapted.begin(), [](const Parameter& parameter) { return &parameter; });
    std::map<std::string, std::string> key_of;
    for (const auto& [key, projection] : by_peft_key(adapted)) key_of[projection->module] = key;
    for (const auto& [index, linear] : adapter_.linears()) {
      for (const LoraPair& pair : linear.pairs) {
        const std::string name = path_of(key_of[pair.module]);
        add(name + ".lora_A.weight", pair.down);
        all.push_back({name + ".lora_B.weight",
                       DType::kF32,
                       {pair.up.columns, pair.up.rows},
                       [&](const ByteSink& sink) {
                         const std::vector<float> up = device_.download(pair.up);
                         std::vector<float> b(up.size());
                         for_each_place(pair.experts, pair.rank(), pair.up.columns,
                                        [&](int64_t from, int64_t to) { b[to] = up[from]; });
                         sink(std::as_bytes(std::span(b)));
                       }});
        if (pair.magnitudes) add(name + kMagnitudes, pair.magnitudes).shape = {pair.up.columns};
      }
    }
  }

  void add_whole() {
    for (const WholeParameter& whole : adapter_.whole()) {
      const Parameter& parameter = whole.parameter;
      const auto write = [&](const ByteSink& sink) { adapter_.download(device_, whole, sink); };
      const bool is_head = parameter.role == Parameter::Role::kHead;
      all.push_back({is_head ? path_of(parameter.module) + ".weight"
                             : path_of(parameter.name.substr(model_.module_prefix.size())),
                     DType::kF32, parameter.shape, write});
      if (parameter.role == Parameter::Role::kEmbedding && adapter_.spec().shares_table(model_) &&
          !adapter_.spec().is_full)
        all.push_back(
            {path_of("lm_head") + ".weight", DType::kF32, parameter.shape, write});  // PEFT wants both
    }
  }

  void add_table(size_t which, const std::optional<StoredTensor>& base) {
    const TableAdapter& table = adapter_.tables()[which];
    const std::string name = path_of(list_tables(model_)[which].module);
    if (table.tokens && !(which == kHeadTable && adapter_.spec().shares_table(model_)))
      add(name + kTrainedRows, table.values);
    if (table.by_token && which == kEmbeddingTable) {
      add_transposed(name + ".lora_embedding_A", table.by_token);
      add_transposed(name + ".lora_embedding_B", table.by_hidden);
    } else if (table.by_token) {
      add(name + ".lora_A.weight", table.by_hidden);
      add(name + ".lora_B.weight", table.by_token);
    }
    if (!base) return;
    const char* part = table.by_token ? ".base_layer.weight"
                       : table.tokens ? ".token_adapter.base_layer.weight"
                                      : ".weight";
    all.push_back({name + part, base->float_type(), base->shape, [&base](const ByteSink& sink) {
                     std::vector<std::byte> row(base->shape[1] * size_of(base->float_type()));
                     for (int64_t i = 0; i < base->shape[0]; ++i) {
                       base->read_elements(i * base->shape[1], row);
                       sink(row);
                     }
                   }});
  }

  std::vector<StreamedTensor> all;

 private:
  std::string path_of(const std::string& module) const {
    const std::string prefix = adapter_.spec().module_prefix(model_);
    const std::string of_head = prefix == "language_model.model." ? "language_model." : "";
    return "base_model.model." +
           (module == "lm_head"    ? of_head
            : is_of_vision(module) ? "model."
                                   : prefix) +
           module;
  }

  StreamedTensor& add(const std::string& name, const Tensor& tensor) {
    const auto write = [this, tensor](const ByteSink& sink) { sink(device_.download<std::byte>(tensor)); };
    return all.emplace_back(StreamedTensor{name, DType::kF32, {tensor.rows, tensor.columns}, write});
  }

  void add_transposed(const std::string& name, const Tensor& tensor) {
    all.push_back({name, DType::kF32, {tensor.columns, tensor.rows}, [this, tensor](const ByteSink& sink) {
                     const std::vector<float> values = transposed(device_.download(tensor), tensor.rows);
                     sink(std::as_bytes(std::span(values)));
                   }});
  }

  const Device& device_;
  const ModelSpec& model_;
  const Adapter& adapter_;
};

}  // namespace

std::vector<float> transposed(std::span<const float> values, int64_t rows) {
  std::vector<float> result(values.size());
  for_each_place(1, rows, std::ssize(values) / rows,
                 [&](int64_t from, int64_t to) { result[to] = values[from]; });
  return result;
}

// An embedding's A is [rank, vocabulary], and its B is [hidden, rank].
PeftAdapter::Factors PeftAdapter::read_factors(const Parameter& adapted) const {
  std::vector<float> a = tensors_.at(adapted.module + ".lora_A").read_floats();
  const std::vector<float> b = tensors_.at(adapted.module + ".lora_B").read_floats();
  if (adapted.role == Parameter::Role::kEmbedding) return {transposed(b, adapted.inputs()), std::move(a)};
  std::vector<float> up(b.size());
  for_each_place(adapted.experts(), spec_.size_of(adapted.module).rank, adapted.outputs(),
                 [&](int64_t to, int64_t from) { up[to] = b[from]; });
  return {std::move(a), std::move(up)};
}

void PeftAdapter::require_finite() const {
  for (const auto& [key, tensor] : tensors_) {
    if (key.find(".lora_") == std::string::npos && !key.ends_with(kTrainedRows)) continue;
    if (std::ranges::all_of(tensor.read_floats(), [](float value) { return std::isfinite(value); })) continue;
    throw InputError(
        "{} holds values that are not finite, so its training diverged. Export an earlier adapter",
        tensor.where());
  }
}

void PeftAdapter::load_into(Device& device, const ModelSpec& model, const Adapter& adapter) const {
  device.run(op::Zero{adapter.parameters()});
  for (const Parameter& projection : adapted_parameters(model, spec_)) {
    const LoraPair& pair =
        *std::ranges::find(adapter.find(projection.linear)->pairs, projection.module, &LoraPair::module);
    const Factors factors = read_factors(projection);
    device.upload(factors.down, pair.down);
    device.upload(factors.up, pair.up);
    if (pair.magnitudes) device.upload(magnitudes(projection)->read_floats(), pair.magnitudes);
  }
  for (const WholeParameter& own : adapter.whole()) {
    const StoredTensor* stored = whole(own.parameter);
    if (stored == nullptr)
      throw InputError("the adapter lacks {}. Use the model that it was made for", own.parameter.name);
    const int64_t step = round_up(1 << 18, own.parameter.inputs());
    for (int64_t first = 0; first < own.values.size(); first += step) {
      std::vector<float> piece(std::min(step, own.values.size() - first));
      stored->read_floats(first, piece);
      adapter.upload(device, own, first, piece);
    }
  }
  for (size_t i = 0; const Parameter& table : list_tables(model)) {
    const TableAdapter& own = adapter.tables()[i++];
    if (const StoredTensor* rows = trained_rows(table)) device.upload(rows->read_floats(), own.values);
    if (!own.by_token) continue;
    const Factors factors = read_factors(table);
    device.upload(factors.down, own.by_hidden);
    device.upload(transposed(factors.up, own.by_token.columns), own.by_token);
  }
}

void save_peft_adapter(const fs::path& folder, const Device& device, const ModelSpec& model,
                       const Adapter& adapter, const PeftBase& base, const StoredTables& tables) {
  PeftTensors tensors(device, model, adapter);
  tensors.add_pairs();
  tensors.add_whole();
  for (size_t i = 0; i < tables.size(); ++i) tensors.add_table(i, tables[i]);
  stream_safetensors(folder / kPeftWeights, tensors.all);

  Json config = {{"peft_type", adapter.spec().is_full ? kFullTuning : "LORA"},
                 {"task_type", "CAUSAL_LM"},
                 {"base_model_name_or_path", base.name},
                 {"revision", value_or_null(base.revision)}};
  if (!adapter.spec().is_full) {
    config.update(lora_config(model, adapter.spec()));
    config.update({{"bias", "none"},
                   {"fan_in_fan_out", false},
                   {"init_lora_weights", true},
                   {"modules_to_save", config.value("modules_to_save", Json())},
                   {"inference_mode", true}});
  }
  write_file(folder / kPeftConfig, dump_json(config, 2) + "\n");
}

}  // namespace burnish
