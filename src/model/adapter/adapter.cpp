#include "model/adapter/adapter.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace burnish {
namespace {

bool is_of_a_linear(const Parameter& parameter) {
  using enum Parameter::Role;
  return std::ranges::count(std::array{kProjection, kBias, kExperts, kExpertBiases}, parameter.role) > 0;
}

// Transformers goes by these words too.
bool decays(const Parameter& parameter) {
  return parameter.name.find("bias") == std::string::npos && parameter.name.find("norm") == std::string::npos;
}

// A bundle for each layer's matrices, and then the tables in slices of about that size.
ParameterSet::Sharding shard_by_layer(const std::vector<WholeParameter>& whole, size_t layers) {
  using enum Parameter::Role;
  constexpr int64_t kBlock = ParameterSet::kBlock;
  ParameterSet::Sharding sharding{.bundles = std::vector<Extent>(layers),
                                  .routes = WeightShards::routes_of_layers(layers)};
  for (const auto& [parameter, values, first] : whole) {
    if (parameter.role != kProjection && parameter.role != kExperts) continue;
    Extent& bundle = sharding.bundles[parameter.home()];
    if (bundle.count == 0) bundle.first = first;
    bundle.count = round_up(first + values.size(), kBlock) - bundle.first;
  }
  const int64_t largest = std::ranges::max(sharding.bundles, {}, &Extent::count).count;
  for (const auto& [parameter, values, first] : whole) {
    if (!parameter.is_table() && parameter.role != kInputTable) continue;
    // A slice is whole rows and whole blocks, and its logits start aligned.
    const int64_t grain = std::lcm(8 * values.columns, kBlock);
    const int64_t step = std::max(grain, largest / grain * grain);
    const int64_t size = round_up(values.size(), kBlock);
    std::vector<size_t> route;
    for (int64_t done = 0; done < size; done += step) {
      route.push_back(sharding.bundles.size());
      sharding.bundles.push_back({first + done, std::min(step, size - done)});
    }
    WeightShards::Routes& routes = sharding.routes;
    if (parameter.role == kInputTable) routes[Walk::kInputs] = routes[Walk::kInputsBackward] = route;
    if (parameter.role == kEmbedding) routes[Walk::kEmbedding] = routes[Walk::kEmbeddingBackward] = route;
    if (parameter.is_table())
      routes[Walk::kHead] = routes[Walk::kHeadBackward] = route;  // an untied head is last
  }
  return sharding;
}

}  // namespace

int64_t adapter_parameters(const ModelSpec& model, const AdapterSpec& spec) {
  const Adapter counted(model, spec, {});
  int64_t count = 0;
  for (const ParameterSet::Member& member : counted.set_.members()) count += member.values.size();
  return count;
}

Adapter::Adapter(const ModelSpec& model, AdapterSpec spec, ParameterSet set)
    : spec_(std::move(spec)), set_(std::move(set)) {
  add_pairs(model);
  const ParameterTable whole = whole_parameters(model, spec_);
  add_matrices(whole);
  for (const bool decaying : {true, false}) {
    for (const Parameter& parameter : whole) {
      const bool is_vector =
          parameter.role == Parameter::Role::kNorm || parameter.role == Parameter::Role::kVector;
      if (is_vector && decays(parameter) == decaying) add_whole(parameter, {.decays = decaying});
    }
  }
  for (const Parameter& parameter : whole) {
    if (parameter.is_table() || parameter.role == Parameter::Role::kInputTable)
      add_whole(parameter, {.is_embedding = true});
  }
  for (const Parameter& table : list_tables(model)) add_table(model, table);
}

// It is called on an adapter that has only counted.
ParameterSet Adapter::make_room(Device& device, const ModelSpec& model, const Ranks& ranks) const {
  ParameterSet::Sharding sharding;
  if (spec_.is_full && ranks.mesh().fsdp > 1) sharding = shard_by_layer(whole_, model.layers.size());
  sharding.ranks = ranks;
  return {device, set_.used(), spec_.is_full ? MemoryUse::kWeights : MemoryUse::kAdapter,
          std::move(sharding)};
}

Adapter::Adapter(Device& device, const ModelSpec& model, const AdapterSpec& spec, const Ranks& ranks)
    : Adapter(model, spec, Adapter(model, spec, {}).make_room(device, model, ranks)) {
  for (size_t i = 0; i < tables_.size(); ++i) {
    const std::vector<TokenId>& rows =
        spec_.tables[i == kHeadTable && spec_.shares_table(model) ? kEmbeddingTable : i].rows;
    if (rows.empty() || !tables_[i].values) continue;
    tables_[i].tokens = device.copy_of(rows, MemoryUse::kAdapter);
    if (i == kHeadTable) continue;
    std::vector<int32_t> places(model.vocabulary, -1);
    for (int32_t place = 0; const TokenId row : rows) places[row] = place++;
    tables_[i].places = device.copy_of(places, MemoryUse::kAdapter);
  }
  if (!spec_.is_decomposed) return;
  int64_t outputs = 0;
  for (const auto& [index, linear] : linears_) {
    for (const LoraPair& pair : linear.pairs) outputs += round_up(pair.up.columns, 8);
  }
  base_squares_ = device.tensor(1, outputs, MemoryUse::kAdapter);
  const Tensor squares = device.tensor(1, outputs, MemoryUse::kAdapter);
  for (int64_t first = 0; auto& [index, linear] : linears_) {
    for (LoraPair& pair : linear.pairs) {
      pair.base_squares = base_squares_.view(first, 1, pair.up.columns);
      pair.squares = squares.view(first, 1, pair.up.columns);
      first += round_up(pair.up.columns, 8);
    }
  }
}

// Each Linear has all its pairs' `down` first, so that they stack, and then each pair's `up`.
void Adapter::add_pairs(const ModelSpec& model) {
  for (const Parameter& parameter : adapted_parameters(model, spec_)) {
    linears_[parameter.linear].is_of_tower = parameter.is_of_tower;
    const int64_t rows = parameter.experts() * spec_.size_of(parameter.module).rank;
    linears_[parameter.linear].pairs.push_back({parameter.module,
                                                parameter.projection,
                                                {.rows = rows, .columns = parameter.inputs()},
                                                {.rows = rows, .columns = parameter.outputs()},
                                                spec_.scale_of(parameter.module),
                                                parameter.experts()});
  }
  for (auto& [index, linear] : linears_) {
    set_.enter_group({.is_of_tower = linear.is_of_tower});
    for (LoraPair& pair : linear.pairs) pair.down = set_.add(pair.module, pair.down.rows, pair.down.columns);
    for (LoraPair& pair : linear.pairs) pair.up = set_.add(pair.module, pair.up.rows, pair.up.columns);
    linear.downs = linear.pairs.front().down;
    for (const LoraPair& pair : std::span(linear.pairs).subspan(1)) linear.downs.rows += pair.down.rows;
  }
  pair_size_ = set_.used();
  if (!spec_.is_decomposed) return;
  for (auto& [index, linear] : linears_) {
    for (LoraPair& pair : linear.pairs)
      pair.magnitudes =
          set_.add_to_group({.is_of_tower = linear.is_of_tower}, pair.module, 1, pair.up.columns);
  }
}

// A Linear's weights lie side by side, and so do its biases, so that one product serves them all. A
// layer's weights are whole blocks, so that fsdp can give them to a rank.
void Adapter::add_matrices(const ParameterTable& whole) {
  for (const bool of_biases : {false, true}) {
    size_t linear = 0;
    for (const Parameter& parameter : whole) {
      if (!is_of_a_linear(parameter)) continue;
      const bool is_bias =
          parameter.role == Parameter::Role::kBias || parameter.role == Parameter::Role::kExpertBiases;
      if (!is_bias) linear = parameter.linear;  // the experts' biases know only that they follow their stack
      if (is_bias != of_biases) continue;
      if (!is_bias && !whole_.empty() && whole_.back().parameter.home() != parameter.home())
        set_.start_block();
      const int64_t rows = is_bias ? parameter.experts() : parameter.experts() * parameter.outputs();
      const int64_t columns = parameter.size() / rows;
      Tensor& all = is_bias ? matrices_[linear].biases : matrices_[linear].weight;
      if (all.rows == 0) {
        all = set_.add_to_group({.decays = !is_bias}, parameter.module, rows, columns);
      } else {
        set_.add(parameter.module, rows, columns);
        if (is_bias) all.stride = all.columns += columns;
        if (!is_bias) all.rows += rows;
      }
      whole_.push_back({parameter, set_.members().back().values, set_.used() - parameter.size()});
    }
    if (!whole_.empty()) set_.start_block();
  }
}

void Adapter::add_whole(const Parameter& parameter, ParameterSet::Group group) {
  const bool is_table = group.is_embedding;
  const int64_t rows = is_table ? parameter.outputs() : parameter.inputs();
  by_name_[{parameter.home(), parameter.local_name}] = whole_.size();
  const Tensor values = set_.add_to_group(group, parameter.module, rows, parameter.size() / rows);
  whole_.push_back({parameter, values, set_.used() - parameter.size()});
  if (is_table) set_.start_block();
}

void Adapter::add_table(const ModelSpec& model, const Parameter& table) {
  const auto add = [&](int64_t rows, int64_t columns) {
    return set_.add_to_group({.is_embedding = true}, table.module, rows, columns);
  };
  const bool is_head = table.role == Parameter::Role::kHead;
  const TableSpec& spec = spec_.of_table(table);
  TableAdapter& own = tables_[table.table_index()];
  if (is_head && spec_.shares_table(model)) {
    own.values = tables_[kEmbeddingTable].values;
  } else if (const WholeParameter* whole = find_whole(0, table.local_name)) {
    own.values = whole->values;
  } else if (!spec.rows.empty()) {
    own.values = add(std::ssize(spec.rows), model.hidden);
  }
  if (!spec.has_lora) return;
  own.by_token = add(model.vocabulary, spec_.size_of(table.module).rank);
  own.by_hidden = add(own.by_token.columns, model.hidden);
  own.scale = spec_.scale_of(table.module);
}

bool Adapter::has_only_pairs() const {
  return pair_size_ == set_.used() && !tunes_tower() && std::ranges::all_of(linears_, [](const auto& linear) {
           return linear.second.pairs.front().experts == 1;
         });
}

void Adapter::copy_from(Device& device, const Adapter& other) const {
  device.run(op::Copy{other.parameters(), parameters()});
  if (base_squares_) device.run(op::Copy{other.base_squares_, base_squares_});
}

}  // namespace burnish
