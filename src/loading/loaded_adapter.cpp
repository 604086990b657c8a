// LoadedModel's part for its adapter: making one, taking one, and writing it.

#include <algorithm>

#include "hub/digest.h"
#include "loading/loaded_model.h"
#include "model/fingerprint.h"
#include "runs/model_card.h"
#include "runs/prompting.h"

namespace burnish {

LoraOptions LoadedModel::lora() const { return simplest_options(spec_, *adapter_spec_); }

void LoadedModel::prepare_adapter(const LoraOptions& lora, uint64_t seed) {
  AdapterSpec wanted = adapter_spec_ ? *adapter_spec_ : lora.spec(spec_, callbacks_.log);
  if (lora.dropout > 0 && std::ranges::any_of(adapted_parameters(spec_, wanted), &Parameter::is_bare)) {
    throw InputError(
        "@model.lora_dropout={}: PEFT has no dropout for experts or routers, and would refuse the adapter. "
        "Set it to 0, or name only attention's projections in @model.lora_targets",
        lora.dropout);
  }
  if (!adapter_spec_) {
    if (wanted.is_full && options_.quantize)
      throw InputError(
          "@model.tuning=full trains every weight, so none can be in 4 bits. Set @model.quantization=none");
    std::set<TokenId> added;
    for (const std::string& token : options_.source.new_tokens) added.insert(*text_->tokenizer.find(token));
    may_add_rows_ = lora.token_indices.is_null();
    if (!added.empty() && may_add_rows_) wanted.train_rows(spec_, added);
    check_mesh(wanted);
    adapter_is_new_ = !wanted.is_full;
    adapter_spec_ = std::move(wanted);
    adapter_seed_ = seed;
  }
  check_mesh(*adapter_spec_);
  if (adapter_spec_->freezes_up)
    throw InputError(
        "the adapter was made by MiCA, whose B is frozen, and Burnish would train that too. Merge it by "
        "`burnish export`, and train a new adapter on the result");
  adapter_spec_->dropout = lora.dropout;
  if (adapter_) adapter_->set_dropout(lora.dropout);
}

void LoadedModel::check_mesh(const AdapterSpec& adapter) const {
  const Mesh& mesh = ranks().mesh();
  if (mesh.tp > 1 && !std::ranges::all_of(whole_parameters(spec_, adapter), &Parameter::is_table))
    throw InputError(
        "tp cannot divide what is trained whole, other than the embedding and the head. Use dp or fsdp in "
        "@model.mesh_shape");
}

bool LoadedModel::train_rows(const std::set<TokenId>& tokens) {
  if (!adapter_is_new_ || !may_add_rows_ || !adapter_spec_->train_rows(spec_, tokens)) return false;
  adapter_.reset();
  adapter_memory_.reset();
  return true;
}

void LoadedModel::resize_tables(int64_t vocabulary) {
  set_tables(vocabulary, {});
  own_vocabulary_ = vocabulary;
}

// Weights that are loaded already are then loaded anew.
void LoadedModel::set_tables(int64_t vocabulary, const StoredTables& given) {
  if (vocabulary == spec_.vocabulary && !given[kEmbeddingTable] && !given[kHeadTable] &&
      !base_tables_[kEmbeddingTable] && !base_tables_[kHeadTable])
    return;
  spec_.resize_tables(vocabulary);
  base_tables_ = given;
  if (checkpoint_) checkpoint_->resize_tables(vocabulary, given);
  weights_.reset();
  weights_memory_.reset();
}

void LoadedModel::take_stored(PeftAdapter stored) {
  const bool has_own_size = stored.vocabulary() != spec_.stored_vocabulary.value_or(spec_.vocabulary) ||
                            std::ranges::any_of(list_tables(spec_), [&](const Parameter& table) {
                              return stored.spec().trains(table);
                            });
  check_mesh(stored.spec());
  set_tables(has_own_size ? stored.vocabulary() : own_vocabulary_, stored.base_tables());
  adapter_spec_ = stored_adapter_.emplace(std::move(stored)).spec();
}

void LoadedModel::adopt_adapter(const fs::path& folder) {
  PeftAdapter stored(folder, spec_, callbacks_.log);  // if it is refused, the model is as it was
  if (options_.check_base) check_adapter_weights(folder);
  forget_adapter();
  take_notes(folder);
  take_stored(std::move(stored));
}

void LoadedModel::rewind_adapter(const fs::path& checkpoint) {
  PeftAdapter(checkpoint, spec_, {}).load_into(*adapter_memory_, spec_, *adapter_);
  training_records_ = read_training_records(checkpoint);
}

void LoadedModel::drop_adapter() {
  forget_adapter();
  take_notes(std::nullopt);
  set_tables(own_vocabulary_, {});
}

void LoadedModel::forget_adapter() {
  adapter_spec_.reset();
  stored_adapter_.reset();
  adapter_is_new_ = false;
  adapter_.reset();
  adapter_memory_.reset();
}

void LoadedModel::load_adapter() {
  const MemoryTally needed = dry_run(*backend_, [&](Device& device) {
    const Adapter counted(device, spec_, *adapter_spec_, placement_.ranks);
  });
  adapter_memory_ = std::make_unique<Device>(*backend_, needed.total());
  Adapter adapter(*adapter_memory_, spec_, *adapter_spec_, placement_.ranks);
  adapter.measure_base(*adapter_memory_, spec_, *checkpoint_, options_.quantize);
  if (stored_adapter_) {
    stored_adapter_->load_into(*adapter_memory_, spec_, adapter);
    stored_adapter_.reset();  // so that a checkpoint which is rotated away frees its space
  } else {
    adapter.initialize(*adapter_memory_, Random(adapter_seed_, Random::Stream::kAdapter), spec_, *checkpoint_,
                       options_.quantize);
  }
  adapter_ = std::move(adapter);
}

// A reader resizes the base's tables by itself, but its new rows would be others than those trained with.
StoredTables LoadedModel::tables_to_save() const {
  const int64_t stored_rows = spec_.stored_vocabulary.value_or(spec_.vocabulary);
  const bool shares = adapter_spec_->shares_table(spec_);
  StoredTables tables;
  for (size_t i = 0; i < tables.size(); ++i) {
    const Parameter table = list_tables(spec_)[shares ? kEmbeddingTable : i];
    const int64_t trained = std::ranges::count_if(adapter_spec_->of_table(table).rows,
                                                  [&](TokenId row) { return row >= stored_rows; });
    const bool is_known =
        !base_tables_[spec_.tied_head ? kEmbeddingTable : i] && trained == spec_.vocabulary - stored_rows;
    if (!is_known && !adapter_spec_->has_whole(table))
      tables[i] = checkpoint_->tensor(checkpoint_->own(table));
  }
  return tables;
}

void LoadedModel::write_adapter(const fs::path& folder) const {
  // A folder is named in full, so that the adapter finds its base from anywhere.
  const PeftBase base = repository_.is_local()
                            ? PeftBase{fs::canonical(repository_.folder())}
                            : PeftBase{repository_.name(), options_.source.revision == "main"
                                                               ? std::nullopt
                                                               : std::optional(options_.source.revision)};
  save_peft_adapter(folder, *adapter_memory_, spec_, *adapter_, base, tables_to_save());
  Json notes = {{"quantization", options_.quantize ? "nf4" : "none"},
                {"base", fingerprint(spec_, *checkpoint_)},
                {"weights_sha256", sha256_of_file(folder / kPeftWeights, {})},
                {"prompting", prompting_},
                {"trained_rows", trained_rows_},
                {"training", training_records_}};
  if (!options_.nests_scales) notes["double_quantization"] = false;
  if (teaching_) notes["teacher"] = teacher_digests_;
  write_file(folder / kAdapterNotes, dump_json(notes, 2) + "\n");
  if (text_) text_->save(folder);
}

void LoadedModel::write_adapter_card(const fs::path& folder) const {
  write_file(folder / kModelCardFile, model_card({.base = public_base(), .training = training_records_}));
}

uint64_t LoadedModel::adapter_folder_bytes() const {
  constexpr uint64_t kSmallFiles = 1 << 20;
  uint64_t tables = 0;
  for (const std::optional<StoredTensor>& table : tables_to_save())
    tables += table ? count_elements(table->shape) * size_of(table->float_type()) : 0;
  return adapter_parameters(spec_, *adapter_spec_) * sizeof(float) + tables +
         (text_ ? fs::file_size(text_->folder / "tokenizer.json") : 0) + kSmallFiles;
}

AdapterOff::AdapterOff(LoadedModel& model) : model_(model), was_on_(model.uses_adapter_) {
  if (model.is_fully_tuned())
    throw InputError("full tuning keeps no base model. Load that as a model of its own");
  model.uses_adapter_ = false;
}

}  // namespace burnish
