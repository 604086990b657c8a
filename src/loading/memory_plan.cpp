#include "loading/memory_plan.h"

#include <algorithm>

#include "base/machine.h"
#include "base/strings.h"
#include "model/weight_reader.h"

namespace burnish {

std::vector<std::pair<std::string, uint64_t>> MemoryPlan::categories() const {
  return {{"weights", tensors[MemoryUse::kWeights]},
          {"adapter", tensors[MemoryUse::kAdapter]},
          {"optimizer", tensors[MemoryUse::kOptimizer]},
          {"activations", tensors[MemoryUse::kActivations]},
          {"logits", tensors[MemoryUse::kLogits]},
          {"kv_cache", tensors[MemoryUse::kKvCache]},
          {"runtime", runtime}};
}

Json MemoryPlan::to_json() const {
  Json json = {{"total_bytes", total()}};
  for (const auto& [name, bytes] : categories()) json[name + "_bytes"] = bytes;
  if (tensors.on_host > 0) json["on_host_bytes"] = tensors.on_host;
  return json;
}

namespace {

// A 4-bit matrix is whole in the host's memory before it is packed: its codes, and two copies of its scales.
// Experts are taken a few at a time, and are also whole as they are stored, twice if they must be turned.
uint64_t loading_bytes(const LoadedModel& model) {
  uint64_t most = model.teacher() != nullptr ? loading_bytes(*model.teacher()) : 0;
  if (model.is_loaded()) return most;
  for (const Parameter& weight : model.parameters()) {
    const bool has_four_bits = weight.blocks_in_use(model.spec(), model.options().quantize).has_value();
    const uint64_t size = weight.size() / weight.experts() * (has_four_bits ? experts_under_way(weight) : 1);
    const uint64_t as_stored =
        weight.is_stack() && !weight.stored_blocks ? 2 * size * size_of(weight.stored_type) : 0;
    most = std::max(most, as_stored + (has_four_bits ? size * 5 / 8 : 0));
  }
  return most;
}

// An adapter is read and written a matrix at a time: as bytes, as floats, and transposed. The
// tokenizer's config beside it is parsed, and may list thousands of tokens.
uint64_t adapter_file_bytes(const LoadedModel& model) {
  if (!model.adapter_spec()) return 0;
  int64_t largest = 0;
  for (const Parameter& weight : adapted_parameters(model.spec(), *model.adapter_spec())) {
    const int64_t rows = weight.experts() * model.adapter_spec()->size_of(weight.module).rank;
    largest = std::max(largest, rows * std::max(weight.inputs(), weight.outputs()));
  }
  for (const Parameter& table : list_tables(model.spec())) {
    const TableSpec& own = model.adapter_spec()->of_table(table);
    const int64_t rank = own.has_lora ? model.adapter_spec()->size_of(table.module).rank : 0;
    largest = std::max({largest, rank * table.outputs(), std::ssize(own.rows) * table.inputs()});
  }
  // The model's folder is written as an export is, which reads the tokenizer again.
  const uint64_t of_export =
      model.is_fully_tuned() ? (16 << 20) + (model.text() ? 3 * model.text()->tokenizer.memory_bytes() : 0)
                             : 0;
  std::error_code missing;
  const uint64_t config =
      model.text() ? fs::file_size(model.text()->folder / "tokenizer_config.json", missing) : 0;
  return 3 * sizeof(float) * largest + of_export + (missing ? 0 : 12 * config);
}

// Tensors that go through MPI are copied: a piece of a sum a few times, and under fsdp a layer once. NCCL
// takes buffers for each group of ranks, which a plan with no ranks can only allow for.
uint64_t link_bytes(const LoadedModel& model) {
  constexpr uint64_t kMpiLibrary = 16 << 20;
  constexpr uint64_t kNcclGroup = 256 << 20;
  const Ranks& ranks = model.ranks();
  const Mesh& mesh = ranks.mesh();
  if (mesh.size() == 1) return 0;
  const int64_t groups =
      std::ranges::count(std::array{true, mesh.fsdp > 1, mesh.tp > 1, mesh.has_replicas()}, true);
  if (!model.backend().shares_host_memory()) return ranks.is_linked() ? 0 : kNcclGroup * groups;
  std::vector<uint64_t> layers(model.spec().layers.size());
  for (const Parameter& parameter : list_parameters(model.spec())) {
    if (parameter.role != Parameter::Role::kProjection && !parameter.is_stack()) continue;
    const int64_t size = parameter.size() / mesh.tp;
    const bool has_four_bits = parameter.blocks_in_use(model.spec(), model.options().quantize).has_value();
    const DType type = model.is_fully_tuned() ? DType::kF32 : parameter.stored_type;
    layers[parameter.home()] += has_four_bits ? size * 5 / 8 : size * size_of(type);
  }
  const uint64_t layer = std::ranges::max(layers);
  return (ranks.is_linked() ? 0 : kMpiLibrary) + 4 * kStagedElements * sizeof(float) +
         (mesh.fsdp > 1 ? layer : 0);
}

}  // namespace

uint64_t memory_in_use(const Backend& backend) {
  return backend.held_bytes() + (backend.shares_host_memory() ? resident_memory() : 0);
}

uint64_t peak_memory_in_use(const Backend& backend) {
  return backend.held_bytes() + (backend.shares_host_memory() ? peak_resident_memory() : 0);
}

MemoryPlan start_memory_plan(const LoadedModel& model, bool dry_run) {
  // Code that has not run yet, and buffers on the way to and from files.
  constexpr uint64_t kStillToCome = 8 << 20;
  const Backend& backend = model.backend();
  return_freed_memory();
  const uint64_t in_use = memory_in_use(backend);
  const Placement& place = model.placement();
  const int sharing = backend.shares_host_memory() ? place.on_host : place.on_device;
  const uint64_t free = backend.planned_budget().value_or(in_use + backend.available_bytes() / sharing);
  const std::optional<uint64_t> limit = model.options().memory_limit;
  return {.runtime =
              in_use - std::min(in_use, model.loaded_bytes()) + link_bytes(model) +
              (backend.shares_host_memory() ? loading_bytes(model) + adapter_file_bytes(model) + kStillToCome
                                            : 0),
          .budget = limit && dry_run ? *limit : std::min(free, limit.value_or(free)),
          .host_budget = backend.available_host_bytes() / place.on_host};
}

Json most_frugal(const Ranks& ranks, const MemoryPlan& plan, const Json& choices) {
  const std::vector<Json> all = ranks.gather({{"bytes", plan.job_bytes()}, {"choices", choices}});
  return (*std::ranges::min_element(all, {},
                                    [](const Json& one) { return one["bytes"].get<uint64_t>(); }))["choices"];
}

std::string describe_image_cost(const ImageDemand& images) {
  const int64_t tiles = divide_up(images.image_tokens, images.tile_tokens);
  return phrase("An image takes up to {}{}, which @data.max_image_tokens bounds",
                counted(images.image_tokens, "token"), tiles > 1 ? fmt::format(" in {} tiles", tiles) : "");
}

void add_image_cost(const ImageDemand& images, Json& plan) {
  if (images)
    plan["images"] = {{"tokens", images.image_tokens},
                      {"tile_tokens", images.tile_tokens},
                      {"bounded_by", "data.max_image_tokens"}};
}

Json mesh_to_json(const Mesh& mesh) { return {{"dp", mesh.dp}, {"fsdp", mesh.fsdp}, {"tp", mesh.tp}}; }

std::string describe_shortfall(const MemoryPlan& plan, const LoadedModel& model,
                               const std::vector<std::string>& remedies) {
  std::vector<std::string> shares;
  for (const auto& [name, bytes] : plan.categories()) {
    if (bytes > 0) shares.push_back(name + " " + format_bytes(bytes));
  }
  if (plan.tensors.on_host > 0)
    shares.push_back(fmt::format("and besides {} of the host's {}", format_bytes(plan.tensors.on_host),
                                 format_bytes(plan.host_budget)));
  const bool limited = model.options().memory_limit == plan.budget;
  return fmt::format("{} needs {} ({}), and {} {}. {}{}",
                     model.ranks().mesh().size() > 1 ? "each rank" : "the job", format_bytes(plan.total()),
                     join(shares),
                     limited                                ? "memory_limit is"
                     : model.backend().planned_budget()     ? *model.options().backend.plan_for + " has"
                     : model.placement().on_device > 1      ? "its share of what is free is"
                     : model.backend().shares_host_memory() ? "this machine has free"
                                                            : "the GPU has free",
                     format_bytes(plan.budget),
                     remedies.empty() ? "Use a smaller model or rank, or more memory"
                                      : "It fits with " + join(remedies, ", or with "),
                     model.image_demand() ? ". " + describe_image_cost(model.image_demand()) : "");
}

}  // namespace burnish
