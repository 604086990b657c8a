#include "loading/loaded_model.h"

#include <algorithm>

#include "base/machine.h"
#include "model/families.h"
#include "model/fingerprint.h"
#include "runs/model_card.h"
#include "runs/prompting.h"
#include "runs/saved_runs.h"

namespace burnish {
namespace {

KernelNeeds kernel_needs(const ModelSpec& spec) {
  const std::vector<AttentionSpec> attention = spec.mixers<AttentionSpec>();
  std::set<int64_t> head_sizes;
  std::set<int64_t> two_way;
  for (const AttentionSpec& layer : attention) {
    head_sizes.insert(layer.head_size);
    if (layer.is_two_way) two_way.insert(layer.head_size);
  }
  if (spec.vision) two_way.insert(spec.vision->blocks.attention().head_size);
  return {{head_sizes.begin(), head_sizes.end()},
          attention.size() < spec.layers.size(),
          spec.experts() != nullptr,
          {two_way.begin(), two_way.end()}};
}

}  // namespace

LoadedModel::LoadedModel(ModelOptions options, JobCallbacks callbacks)
    : LoadedModel(std::move(options), std::move(callbacks), nullptr) {}

LoadedModel::LoadedModel(ModelSource source, bool quantize, const LoadedModel& first)
    : LoadedModel({std::move(source), quantize, first.options_.backend}, first.callbacks_, first.backend_) {}

LoadedModel::LoadedModel(ModelOptions options, JobCallbacks callbacks, std::shared_ptr<Backend> backend)
    : options_(std::move(options)),
      callbacks_(std::move(callbacks)),
      backend_(backend ? std::move(backend)
                       : open_backend(options_.backend, options_.cluster, callbacks_.log)),
      repository_(open_model(options_.source, callbacks_)),
      spec_(read_model_spec(JsonFields(repository_.require("config.json")), callbacks_.log)),
      placement_(place_rank(*backend_, spec_, options_.cluster, callbacks_.log)) {
  spec_.nests_scales = options_.nests_scales;
  if (options_.source.adapter) take_stored({*options_.source.adapter, spec_, callbacks_.log});
  text_ = load_text_files(options_.source, repository_, callbacks_);
  if (!options_.source.new_tokens.empty() && !adapter_spec_)
    resize_tables(std::max(spec_.vocabulary, text_->tokenizer.size()));
  take_notes(options_.source.adapter);
  if (has_local_weights()) open_weights();
  // Before any plan, since it also loads their code.
  verify_kernels(*backend_, kernel_needs(spec_), callbacks_.log);
}

JsonFields LoadedModel::generation_config() {
  const std::optional<fs::path> file = repository_.find("generation_config.json");
  return file ? JsonFields(*file) : JsonFields(Json::object(), "");
}

op::Sampling LoadedModel::default_sampling() {
  constexpr int64_t kTransformersTopK = 50;
  const JsonFields config = generation_config();
  const auto at_least_zero = [&](const char* key, double fallback) {
    return static_cast<float>(config.raw(key) == 0 ? 0 : config.positive(key, fallback));
  };
  return {.repetition_penalty = static_cast<float>(config.positive("repetition_penalty", 1)),
          .temperature = config.flag("do_sample", false) ? at_least_zero("temperature", 1) : 0,
          .top_k = std::max<int64_t>(0, config.size("top_k", kTransformersTopK, -1)),
          .top_p = at_least_zero("top_p", 1),
          .min_p = at_least_zero("min_p", 0)};
}

std::vector<TokenId> LoadedModel::stop_tokens(const std::optional<TextFiles>& text) {
  const JsonFields config = generation_config();
  std::vector<TokenId> tokens = config.has("eos_token_id") ? config.ids("eos_token_id") : spec_.stop_tokens;
  if (!text) return tokens;
  for (const TokenId token : text->chat_template.end_of_turn_tokens(text->tokenizer)) tokens.push_back(token);
  return tokens;
}

bool LoadedModel::has_four_bit_base() const {
  const auto is_wide_stack = [](const Parameter& weight) {
    return weight.is_stack() && !weight.stored_blocks;
  };
  return options_.quantize || (spec_.storage.nf4 && std::ranges::none_of(parameters(), is_wide_stack));
}

void LoadedModel::take_notes(const std::optional<fs::path>& adapter) {
  prompting_ = read_prompting(adapter.value_or(repository_.folder()));
  trained_rows_ = read_notes(adapter.value_or(repository_.folder())).raw("trained_rows");
  if (text_) text_->keep_images_as_trained(prompting_);
  training_records_ = read_training_records(adapter.value_or(repository_.folder()));
  record_ = adapter ? record_of_adapter(*adapter) : std::nullopt;
}

void LoadedModel::record_trained_rows(Json note, fs::path run) {
  trained_rows_ = std::move(note);
  record_ = std::move(run);
}

Json LoadedModel::public_base() const { return public_name(repository_.name(), repository_.is_local()); }

void LoadedModel::adopt_tokenizer(const fs::path& folder) {
  text_ = load_text_files({.tokenizer = folder}, repository_, {});
  text_->keep_images_as_trained(prompting_);
}

void LoadedModel::record_prompting(Json prompting, const std::optional<TemplateNeeds>& needs) {
  prompting_ = std::move(prompting);
  if (text_) text_->keep_images_as_trained(prompting_);
  if (text_ && needs) text_->keep_template_as_trained(*needs, prompting_);
}

bool LoadedModel::has_local_weights() {
  return repository_.is_local() && has_weights(repository_) &&
         (teacher_ == nullptr || teacher_->has_local_weights());
}

void LoadedModel::open_weights() {
  if (teacher_ != nullptr) teacher_->open_weights();
  if (checkpoint_) return;
  checkpoint_.emplace(fetch_weights(repository_), repository_.name(), spec_);
  if (spec_.stored_vocabulary || base_tables_[kEmbeddingTable] || base_tables_[kHeadTable])
    checkpoint_->resize_tables(spec_.vocabulary, base_tables_);
  spec_.tied_head = !checkpoint_->has_head();
  checkpoint_->warn_of_unused(callbacks_.log);
  if (options_.check_base)
    check_adapter_base(options_.source, repository_.folder(), spec_, *checkpoint_, callbacks_.log);
}

WeightSource LoadedModel::weight_source(bool quantize) const {
  return {.checkpoint = checkpoint_ ? &*checkpoint_ : nullptr,
          .quantize = quantize,
          .ranks = placement_.ranks,
          .has_matrices = !is_fully_tuned()};
}

int LoadedModel::threads() const {
  return options_.backend.threads > 0 ? options_.backend.threads : usable_cores();
}

void LoadedModel::load() {
  open_weights();
  if (has_matrices_ == is_fully_tuned()) {
    has_matrices_ = !is_fully_tuned();
    weights_.reset();
    weights_memory_.reset();
  }
  if (!weights_) {
    if (ranks().is_linked()) {
      require_same_on_all(ranks(), {{"the model", identity()}, {"the adapter", adapter_digest()}},
                          "Give every host the same files");
    }
    WeightSource source = weight_source(options_.quantize);
    const MemoryTally needed =
        dry_run(*backend_, [&](Device& device) { const Weights counted(device, spec_, source); });
    auto memory = std::make_unique<Device>(*backend_, needed.total());
    source.threads = threads();
    source.progress = callbacks_.phase("Loading weights");
    weights_.emplace(*memory, spec_, source);
    weights_memory_ = std::move(memory);
  }
  load_vision();
  if (adapter_spec_ && !adapter_) load_adapter();
  if (teaching_) teacher_->load_vision();
  if (teacher_ != nullptr && !teaching_) {
    if (ranks().is_linked())
      require_same_on_all(ranks(), {{"the teacher", teacher_->identity()}}, "Give every host the same files");
    teacher_digests_ = teacher_->digests();
    teacher_->load();
    teaching_.emplace(Teaching{teacher_->model(), divergence_});
  }
  return_freed_memory();
}

uint64_t LoadedModel::loaded_bytes() const {
  return (weights_ ? weights_memory_->peak().total() : 0) + (adapter_ ? adapter_memory_->peak().total() : 0) +
         (vision_ ? vision_memory_->peak().total() : 0) +
         (teacher_ != nullptr ? teacher_->loaded_bytes() : 0);
}

void LoadedModel::count(Device& device, const Savings& savings, const Job& job) const {
  const AdapterSpec* lora =
      savings.other_adapter == nullptr && adapter_spec_ ? &*adapter_spec_ : savings.other_adapter;
  Weights weights(device, spec_, weight_source(options_.quantize || savings.quantize));
  std::optional<Vision> vision;
  if (image_demand_ || vision_) {
    weights.vision = &vision.emplace(device, spec_, checkpoint_ ? &*checkpoint_ : nullptr);
    vision->demand = image_demand_;
  }
  std::optional<Adapter> adapter;
  if (lora != nullptr) adapter.emplace(device, spec_, *lora, placement_.ranks);
  const Model counted{weights.spec, weights, adapter ? &*adapter : nullptr};
  if (teacher_ == nullptr) return job(device, counted);
  teacher_->count(device, {savings.quantize_teacher}, [&](Device& /*device*/, const Model& teacher) {
    const Teaching teaching{teacher, divergence_};
    job(device, {counted.spec, weights, counted.adapter, &teaching});
  });
}

MemoryTally LoadedModel::measure(const Job& job, const Savings& savings) const {
  return dry_run(*backend_, [&](Device& device) { count(device, savings, job); });
}

Json LoadedModel::digests() const {
  return {{"weights", sample_digest(*checkpoint_)}, {"adapter", adapter_digest()}};
}

Json LoadedModel::identity() {
  return {{"config", read_json_object(repository_.require("config.json"))},
          {"weights", sample_digest(*checkpoint_)}};
}

}  // namespace burnish
