#include "generate/runner.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "generate/steering.h"
#include "model/decoder.h"
#include "model/logits.h"

namespace burnish {

// All that decides a pass's operations or their addresses. The address of the first upload stands for the
// arena's position.
std::vector<int64_t> Runner::replay_key(const Pass& pass, const Inputs& inputs) {
  const Adapter* adapter = pass.model.adapter;
  std::vector<int64_t> key = {static_cast<int64_t>(pass.batch.tokens.address), pass.batch.tokens.rows,
                              adapter == nullptr ? 0 : static_cast<int64_t>(adapter->parameters().address)};
  for (const AdapterRows& own : inputs.mixed)
    key.insert(key.end(),
               {static_cast<int64_t>(own.adapter->parameters().address), own.rows.first, own.rows.count});
  key.push_back(inputs.seen.empty() ? 0 : 1);
  if (!inputs.for_host.empty()) return key;  // sampling then comes after the recording
  for (const auto& [sampling, is_steered, draws] : inputs.groups) {
    key.insert(key.end(), {draws, sampling.top_k});
    for (const float value :
         {sampling.repetition_penalty, sampling.temperature, sampling.top_p, sampling.min_p})
      key.push_back(std::bit_cast<int32_t>(value));
  }
  return key;
}

void Runner::add_chunk(const Chunk& chunk, bool penalizes, Inputs& inputs) const {
  const Sequence& sequence = *chunk.sequence;
  Batch& batch = inputs.batch;
  if (sequence.adapter != sequence.lane) {
    if (inputs.mixed.empty() || inputs.mixed.back().adapter != sequence.adapter)
      inputs.mixed.push_back({sequence.adapter, {std::ssize(batch.tokens)}, {std::ssize(inputs.uniforms)}});
    inputs.mixed.back().rows.count += chunk.count;
    inputs.mixed.back().targets.count += draws(chunk) ? 1 : 0;
  }
  batch.add_segment(std::span(sequence.tokens).subspan(chunk.first, chunk.count),
                    {.position = static_cast<int32_t>(chunk.first),
                     .sequence_length = static_cast<int32_t>(sequence.length())},
                    -1, sequence.images);
  for (size_t pool = 0; pool < cache_.pools(); ++pool) {
    const std::vector<int32_t>& pages = sequence.holding.tables[pool].pages;
    CachePlaces& places = batch.places[pool];
    for (int64_t position = chunk.first; position < chunk.first + chunk.count; ++position)
      places.slots.push_back(pages[position / kPageTokens] * kPageTokens + position % kPageTokens);
    places.pages.insert(places.pages.end(), pages.begin(), pages.end());
    places.pages.resize(batch.segments.size() * limits_.sequence_pages());
  }
  if (chunk.states) batch.state_slots.push_back(*chunk.states);
  if (!draws(chunk)) return;
  batch.add_target(std::ssize(batch.tokens) - 1);
  if (chunk.draws && sequence.needs_logits()) inputs.for_host.emplace_back(inputs.uniforms.size(), &sequence);
  inputs.uniforms.push_back(sequence.random.uniform(sequence.length()));
  const Group own{sequence.choice ? op::Sampling() : sequence.options.sampling,
                  chunk.draws && sequence.options.steering.changes_logits()};
  if (inputs.groups.empty() || inputs.groups.back().sampling != own.sampling ||
      inputs.groups.back().is_steered != own.is_steered)
    inputs.groups.push_back(own);
  ++inputs.groups.back().draws;
  if (!penalizes) return;
  inputs.seen.insert(inputs.seen.end(), sequence.distinct.begin(), sequence.distinct.end());
  inputs.seen.resize(inputs.uniforms.size() * limits_.sequence_tokens, -1);
}

// Whether a pass is worth recording. Ranks that share a model meet on the host during a pass, and a recording
// would leave that out. Nor can it follow whole experts' routes, or tell when DoRA's norms are to be found.
bool Runner::repeats(const Model& model, const Inputs& inputs) const {
  const Mesh& mesh = model.ranks().mesh();
  if (const Adapter* adapter = model.adapter;
      adapter != nullptr && ((adapter->spec().is_full && model.spec.experts() != nullptr) ||
                             (adapter->spec().is_decomposed && !with_row_norms_.contains(adapter))))
    return false;
  return device_.backend().is_gpu() && mesh.size() == mesh.dp && inputs.only_decodes() &&
         !device_.is_widened();
}

// Rounds the rows up to one of a few sizes, so that an answer that ends does not cost a new recording. The
// added rows store no keys or states, and their tokens are dropped.
void Runner::pad(Inputs& inputs) const {
  constexpr int64_t kLargestStep = 64;
  Batch& batch = inputs.batch;
  const int64_t rows = std::ssize(batch.tokens);
  const int64_t padded = std::min({static_cast<int64_t>(std::bit_ceil<uint64_t>(rows)),
                                   round_up(rows, kLargestStep), limits_.sequences, limits_.pass_tokens});
  constexpr TokenId kAnyToken = 0;
  while (std::ssize(batch.tokens) < padded)
    batch.add_target(batch.add_segment({&kAnyToken, 1}, {.sequence_length = 1}));
  for (CachePlaces& places : batch.places) {
    places.slots.resize(padded, -1);
    places.pages.resize(padded * limits_.sequence_pages());
  }
  if (cache_.has_states()) batch.state_slots.resize(padded);
  inputs.uniforms.resize(padded);
  inputs.groups.back().draws += padded - rows;
  if (!inputs.seen.empty()) inputs.seen.resize(padded * limits_.sequence_tokens, -1);
}

// Logits that are not finite stay as they are, for op::Sample to find.
void Runner::steer_on_host(const Inputs& inputs, const Tensor& logits, float softcap) {
  logits_.resize(std::max(logits_.size(), inputs.for_host.size()));
  std::vector<float> copy;
  for (auto own = logits_.begin(); const auto& [row, sequence] : inputs.for_host) {
    std::vector<float>& values = *own++;
    values.resize(logits.columns);
    device_.backend().download(logits.slice_rows(row, 1), std::as_writable_bytes(std::span(values)));
    if (!are_finite(values)) continue;
    if (softcap != 0)
      std::ranges::transform(values, values.begin(),
                             [&](float value) { return softcap * std::tanh(value / softcap); });
    if (!sequence->options.steering.changes_logits()) continue;
    std::vector<float>& steered = sequence->options.top_logprobs ? (copy = values) : values;
    steer(*sequence, steered);
    device_.upload(steered, logits.slice_rows(row, 1));
  }
}

std::vector<TokenId> Runner::draw(const Model& model, const Inputs& inputs) {
  const auto scope = device_.scope();
  const int64_t draws = std::ssize(inputs.uniforms);
  const Pass pass{.device = device_,
                  .model = model,
                  .batch = model.upload(device_, inputs.batch),
                  .cache = cache_.layers(),
                  .rounded = device_.is_widened() || model.adapter != rounded_adapter_ ? nullptr : &rounded_,
                  .mixed = inputs.mixed,
                  .knows_row_norms = with_row_norms_.contains(model.adapter)};
  const Tensor uniforms = device_.copy_of(inputs.uniforms);
  const Tensor tokens = device_.tensor(draws, 1, MemoryUse::kActivations, DType::kI32);
  const Tensor seen =
      inputs.seen.empty() ? Tensor{} : device_.copy_of(inputs.seen).view(0, draws, limits_.sequence_tokens);

  const Tensor logits = device_.tensor(draws, model.spec.vocabulary, MemoryUse::kLogits);

  const auto sample = [&] {
    for (int64_t first = 0; const Group& group : inputs.groups) {
      const auto own = [&](const Tensor& all) { return all ? all.slice_rows(first, group.draws) : all; };
      device_.run(op::Sample{own(logits), group.is_steered ? 0 : model.spec.logit_softcap, group.sampling,
                             own(seen), own(uniforms), own(tokens)});
      first += group.draws;
    }
  };
  const auto work = [&] {
    const auto activations = device_.scope();
    const Decoder decoder(pass, Keep::kNothing);
    if (draws > 0) logits_forward(pass, decoder.output(), logits);
    if (inputs.for_host.empty()) sample();
  };
  repeats(model, inputs) ? replayer_.run(device_, replay_key(pass, inputs), work) : work();
  if (!inputs.for_host.empty()) {
    steer_on_host(inputs, logits, model.spec.logit_softcap);
    sample();
  }
  return model.ranks().from_first_part(device_.download<TokenId>(tokens));
}

std::vector<Runner::Drawn> Runner::run(const Model& model, std::span<const Chunk> chunks) {
  const bool penalizes = std::ranges::any_of(chunks, [&](const Chunk& chunk) {
    return draws(chunk) && chunk.sequence->options.sampling.repetition_penalty != 1;
  });
  Inputs inputs;
  inputs.batch.places.resize(cache_.pools());
  for (const Chunk& chunk : chunks) add_chunk(chunk, penalizes, inputs);
  const int64_t count = std::ssize(inputs.uniforms);
  if (repeats(model, inputs)) pad(inputs);
  if (model.adapter == rounded_adapter_ && !std::exchange(is_rounded_, true)) rounded_.refresh(device_);
  std::vector<TokenId> drawn = draw(model, inputs);
  if (device_.may_overflow() && std::count(drawn.begin(), drawn.begin() + count, -1) > 0) {
    const auto wide = device_.widen();
    drawn = draw(model, inputs);
  }
  with_row_norms_.insert(model.adapter);
  std::vector<Drawn> all;
  auto logits = logits_.begin();
  for (size_t next = 0; const Chunk& chunk : chunks) {
    if (chunk.draws) all.push_back({chunk.sequence, drawn[next]});
    if (chunk.draws && chunk.sequence->needs_logits()) all.back().logits = *logits++;
    next += draws(chunk) ? 1 : 0;
  }
  return all;
}

void Runner::rehearse(const Model& model, const Adapter* adapter) {
  const auto scope = device_.scope();
  Inputs inputs{.uniforms = std::vector<float>(limits_.sequences),
                .seen = std::vector<TokenId>(limits_.sequences * limits_.sequence_tokens)};
  if (adapter != model.adapter) {
    inputs.mixed = {{adapter, {0, limits_.pass_tokens}, {0, limits_.sequences}}};
    // Each adapter's rows are aligned apart from the others'.
    device_.tensor(limits_.sequences, Arena::kAlignment, MemoryUse::kActivations, DType::kU8);
  }
  Batch& batch = inputs.batch;
  batch.tokens.resize(limits_.pass_tokens);
  batch.origins.resize(limits_.pass_tokens);
  batch.segments.resize(limits_.sequences);
  if (cache_.has_states()) batch.state_slots.resize(limits_.sequences);
  batch.places.assign(cache_.pools(), {std::vector<int32_t>(limits_.pass_tokens),
                                       std::vector<int32_t>(limits_.sequences * limits_.sequence_pages())});
  for (int64_t i = 0; i < limits_.sequences; ++i) batch.add_target(0);
  draw(model, inputs);
  if (!device_.may_overflow()) return;
  const auto wide = device_.widen();
  draw(model, inputs);
}

}  // namespace burnish
