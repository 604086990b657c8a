#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "loading/adapter_base.h"
#include "loading/model_options.h"
#include "model/vision/vision.h"

namespace burnish {

// A backend, a model's weights, its tokenizer and perhaps an adapter. Jobs borrow it one after another, and
// each plans only its own memory. Making one reads only small files, so that a job can refuse bad input, or
// a plan that does not fit, before the weights are downloaded. Under a launcher every rank makes one, and
// runs the same jobs on it.
class LoadedModel {
 public:
  LoadedModel(ModelOptions options, JobCallbacks callbacks);
  // A second model on the device of the first, and whole on every rank.
  LoadedModel(ModelSource source, bool quantize, const LoadedModel& first);

  const ModelOptions& options() const { return options_; }
  fs::path folder() const { return repository_.folder(); }
  const ModelSpec& spec() const { return spec_; }
  // Whether NF4 has taken all that it can.
  bool has_four_bit_base() const;
  // With the checkpoint's types once it is open, and until then the config's.
  ParameterTable parameters() const {
    return checkpoint_ ? checkpoint_->parameters() : list_parameters(spec_);
  }
  Backend& backend() const { return *backend_; }
  const Placement& placement() const { return placement_; }
  const Ranks& ranks() const { return is_alone_ ? one_rank_ : placement_.ranks; }
  // With a mesh that is all dp, a rank may load, generate and find logits while the others do something else.
  // Returns the earlier setting.
  bool work_alone(bool is_alone) { return std::exchange(is_alone_, is_alone); }
  const std::optional<TextFiles>& text() const { return text_; }
  // Those of its base with another adapter, or with none.
  std::optional<TextFiles> text_of(const ModelSource& source) {
    return load_text_files(source, repository_, callbacks_);
  }
  // Every id must be below it, for the teacher too.
  int64_t vocabulary() const {
    return std::min(spec_.vocabulary, teacher_ != nullptr ? teacher_->spec_.vocabulary : INT64_MAX);
  }
  std::vector<RowEncoder> encoders(const DataSources& sources) const {
    return row_encoders(text_, vocabulary(), sources);
  }
  const std::optional<AdapterSpec>& adapter_spec() const { return adapter_spec_; }
  bool is_fully_tuned() const { return adapter_spec_ && adapter_spec_->is_full; }
  // Of the adapter, which it must have.
  LoraOptions lora() const;
  // The model's own settings for generation, with every token that ends its turn.
  JsonFields generation_config();
  op::Sampling default_sampling();
  std::vector<TokenId> stop_tokens() { return stop_tokens(text_); }
  std::vector<TokenId> stop_tokens(const std::optional<TextFiles>& text);

  // Gives the model a new adapter, unless it has one; of that, only the dropout changes.
  void prepare_adapter(const LoraOptions& lora, uint64_t seed);
  // Has a new adapter train these rows of the embedding and the head too. False if it cannot, was told which
  // rows to train, or trains them in another way.
  bool train_rows(const std::set<TokenId>& tokens);
  // Before it has an adapter. A new row is the mean of the others.
  void resize_tables(int64_t vocabulary);
  // Takes the adapter in `folder` in place of any that it has. It is read at the next `load`.
  void adopt_adapter(const fs::path& folder);

  // Gives the loaded adapter the values of one of its own checkpoints.
  void rewind_adapter(const fs::path& checkpoint);

  void drop_adapter();
  // Takes the tokenizer and the chat template in `folder` in place of its own.
  void adopt_tokenizer(const fs::path& folder);
  // Takes the record of how training makes its prompts, to be saved with the adapter. With `needs`, its
  // template changes to suit.
  void record_prompting(Json prompting, const std::optional<TemplateNeeds>& needs);
  // What the notes say of the rows that it was trained on; and the run or checkpoint that it came from, if
  // that is known. See trained_rows.h.
  const Json& trained_rows() const { return trained_rows_; }
  const std::optional<fs::path>& record() const { return record_; }
  void record_trained_rows(Json note, fs::path run);
  // For its card: the runs that made it, and its base. See model_card.h.
  const Json& training_records() const { return training_records_; }
  void set_training_records(Json records) { training_records_ = std::move(records); }
  Json public_base() const;
  bool has_own_template() const { return text_ && !text_->chat_template.is_fallback(); }
  bool has_new_adapter() const { return adapter_is_new_; }
  // Whether the adapter is new, so that the base stands for the model. Training asks, and from then on it is
  // not. Full tuning keeps no base.
  bool claim_new_adapter() { return std::exchange(adapter_is_new_, false); }

  // ---- Images. The tower is planned for and loaded only once a job expects some.

  std::string why_no_images() const;  // empty if it takes them
  bool takes_images() const { return why_no_images().empty(); }
  // Adds to the job's demand, or throws an InputError. With `data`, a frozen tower's outputs are kept on
  // disk.
  void expect_images(const ImageDemand& demand, const DataOptions* data = nullptr);
  // The same for images that are not known yet, in a sequence of at most that many tokens.
  void expect_any_images(const DataOptions& shaping, int64_t most_tokens);
  // For a plan without a tokenizer: the same, if the rows have any.
  void expect_images_of(const DataSources& sources);
  void forget_images();
  const ImageDemand& image_demand() const { return image_demand_; }
  // What images take of the host's memory, in a pass of that many tokens.
  uint64_t image_bytes_on_host(int64_t pass_tokens) const;

  // Null unless it is being Taught. All that follows then covers the teacher too.
  LoadedModel* teacher() const { return teacher_; }

  bool has_local_weights();
  // Downloads the weights if need be, and checks them against the config. Plans are exact from then on.
  void open_weights();
  const Checkpoint& checkpoint() const { return *checkpoint_; }
  // Brings the weights and the adapter into the device's memory, if they are not there.
  void load();
  bool is_loaded() const { return weights_.has_value(); }
  Model model() const {
    return {weights_->spec, *weights_, adapter_ && uses_adapter_ ? &*adapter_ : nullptr,
            teaching_ ? &*teaching_ : nullptr};
  }
  // The part of the process's memory that `load` took.
  uint64_t loaded_bytes() const;

  // What a remedy would change.
  struct Savings {
    bool quantize = false;
    bool quantize_teacher = false;
    const AdapterSpec* other_adapter = nullptr;
  };
  // What the model and `job` need together.
  using Job = std::function<void(Device&, const Model&)>;
  MemoryTally measure(const Job& job, const Savings& savings) const;

  // Writes PEFT's files, the tokenizer and the chat template into a folder that exists.
  void write_adapter(const fs::path& folder) const;
  void write_adapter_card(const fs::path& folder) const;
  // About how many bytes those take.
  uint64_t adapter_folder_bytes() const;
  // Of the adapter as it was stored, until it is loaded; else empty.
  std::string adapter_digest() const { return stored_adapter_ ? stored_adapter_->digest() : ""; }
  // The base's config, and a digest of its weights, which must be open.
  Json identity();
  // Of the weights, which must be open, and of the adapter as `adapter_digest` has it.
  Json digests() const;

 private:
  friend class AdapterOff;
  friend class Taught;

  LoadedModel(ModelOptions options, JobCallbacks callbacks, std::shared_ptr<Backend> backend);
  void count(Device& device, const Savings& savings, const Job& job) const;

  void take_notes(const std::optional<fs::path>& adapter);
  void load_adapter();
  void load_vision();
  int threads() const;
  void take_stored(PeftAdapter stored);
  void set_tables(int64_t vocabulary, const StoredTables& given);
  void forget_adapter();
  void check_mesh(const AdapterSpec& adapter) const;
  WeightSource weight_source(bool quantize) const;
  StoredTables tables_to_save() const;

  ModelOptions options_;
  JobCallbacks callbacks_;
  std::shared_ptr<Backend> backend_;
  Repository repository_;
  ModelSpec spec_;
  Placement placement_;
  Ranks one_rank_;
  bool is_alone_ = false;
  std::optional<TextFiles> text_;
  std::optional<Checkpoint> checkpoint_;
  int64_t own_vocabulary_ = spec_.vocabulary;  // without an adapter
  StoredTables base_tables_;                   // that the adapter has brought
  Json prompting_ = Json::object();
  Json trained_rows_;
  Json training_records_;
  std::optional<fs::path> record_;

  std::optional<AdapterSpec> adapter_spec_;
  std::optional<PeftAdapter> stored_adapter_;
  uint64_t adapter_seed_ = 0;
  bool adapter_is_new_ = false;
  bool may_add_rows_ = false;  // to a new adapter
  bool uses_adapter_ = true;

  std::unique_ptr<Device> weights_memory_;
  std::optional<Weights> weights_;
  bool has_matrices_ = true;  // of those weights
  ImageDemand image_demand_;
  FeatureCacheOptions feature_cache_;
  std::unique_ptr<Device> vision_memory_;
  std::unique_ptr<Vision> vision_;
  std::unique_ptr<Device> adapter_memory_;
  std::optional<Adapter> adapter_;

  LoadedModel* teacher_ = nullptr;
  DivergenceOptions divergence_;
  std::optional<Teaching> teaching_;  // once both are loaded
  Json teacher_digests_;              // from just before then
};

// While it lives, the model is its base.
class AdapterOff {
 public:
  explicit AdapterOff(LoadedModel& model);
  ~AdapterOff() { model_.uses_adapter_ = was_on_; }
  AdapterOff(const AdapterOff&) = delete;
  AdapterOff& operator=(const AdapterOff&) = delete;

 private:
  LoadedModel& model_;
  bool was_on_;
};

// While it lives, the student is scored by its divergence from the teacher, which must outlive it.
class Taught {
 public:
  // Throws an InputError unless both have the same tokens, and compute alike.
  Taught(LoadedModel& student, LoadedModel& teacher, const DivergenceOptions& options);
  ~Taught();
  Taught(const Taught&) = delete;
  Taught& operator=(const Taught&) = delete;

 private:
  LoadedModel& student_;
};

}  // namespace burnish
