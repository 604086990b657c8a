#include "generate/runner.h"

#include <bit>

#include "model/decoder.h"
#include "model/head.h"

namespace burnish {
namespace {

// All that chooses a pass's operations or their addresses. The first upload's address is the arena's
// position.
std::vector<int64_t> replay_key(const Pass& pass, const op::Sampling& sampling) {
  const Adapter* adapter = pass.model.adapter;
  return {static_cast<int64_t>(pass.batch.tokens.address),
          pass.batch.tokens.rows,
          pass.batch.segments.rows,
          pass.batch.target_rows.rows,
          adapter == nullptr ? 0 : static_cast<int64_t>(adapter->parameters().address),
          std::bit_cast<int32_t>(sampling.repetition_penalty),
          std::bit_cast<int32_t>(sampling.temperature),
          sampling.top_k,
          std::bit_cast<int32_t>(sampling.top_p),
          std::bit_cast<int32_t>(sampling.min_p)};
}

}  // namespace

void Runner::add_chunk(const Chunk& chunk, bool penalizes, Inputs& inputs) const {
  const Sequence& sequence = *chunk.sequence;
  Batch& batch = inputs.batch;
  batch.add_segment(std::span(sequence.tokens).subspan(chunk.first, chunk.count),
                    {.position = static_cast<int32_t>(chunk.first),
                     .sequence_length = static_cast<int32_t>(sequence.length())});
  for (size_t pool = 0; pool < cache_.pools(); ++pool) {
    const std::vector<int32_t>& pages = sequence.holding.tables[pool].pages;
    CachePlaces& places = batch.places[pool];
    for (int64_t position = chunk.first; position < chunk.first + chunk.count; ++position)
      places.slots.push_back(pages[position / kPageTokens] * kPageTokens + position % kPageTokens);
    places.pages.insert(places.pages.end(), pages.begin(), pages.end());
    places.pages.resize(batch.segments.size() * limits_.sequence_pages());
  }
  if (!chunk.draws) return;
  batch.add_target(std::ssize(batch.tokens) - 1);
  inputs.uniforms.push_back(sequence.random.uniform(sequence.length()));
  if (!penalizes) return;
  inputs.seen.insert(inputs.seen.end(), sequence.distinct.begin(), sequence.distinct.end());
  inputs.seen.resize(inputs.uniforms.size() * limits_.sequence_tokens, -1);
}

std::vector<TokenId> Runner::draw(const Model& model, const Inputs& inputs, const op::Sampling& sampling) {
  const auto scope = device_.scope();
  const int64_t draws = std::ssize(inputs.uniforms);
  const Pass pass{.device = device_,
                  .model = model,
                  .batch = upload_batch(device_, inputs.batch),
                  .cache = cache_.layers()};
  op::Sample sample{.softcap = model.spec.logit_softcap,
                    .sampling = sampling,
                    .uniforms = device_.copy_of(inputs.uniforms),
                    .tokens = device_.tensor(draws, 1, MemoryUse::kActivations, DType::kI32)};
  if (!inputs.seen.empty())
    sample.seen = device_.copy_of(inputs.seen).view(0, draws, limits_.sequence_tokens);

  const auto work = [&] {
    const auto activations = device_.scope();
    const Decoder decoder(pass, Keep::kNothing);
    if (draws == 0) return;
    sample.logits = compute_logits(pass, decoder.output());
    device_.run(sample);
  };
  // Ranks that share a model meet on the host during a pass, and a recording would leave that out.
  const Mesh& mesh = model.ranks().mesh();
  mesh.size() > mesh.dp ? work() : replayer_.run(device_, replay_key(pass, sampling), work);
  return model.ranks().from_first_part(device_.download<TokenId>(sample.tokens));
}

std::vector<TokenId> Runner::run(const Model& model, std::span<const Chunk> chunks,
                                 const op::Sampling& sampling) {
  Inputs inputs;
  inputs.batch.places.resize(cache_.pools());
  for (const Chunk& chunk : chunks) add_chunk(chunk, sampling.repetition_penalty != 1, inputs);
  return draw(model, inputs, sampling);
}

void Runner::rehearse(const Model& model) {
  Inputs inputs{.uniforms = std::vector<float>(limits_.sequences),
                .seen = std::vector<TokenId>(limits_.sequences * limits_.sequence_tokens)};
  Batch& batch = inputs.batch;
  batch.tokens.resize(limits_.pass_tokens);
  batch.origins.resize(limits_.pass_tokens);
  batch.segments.resize(limits_.sequences);
  batch.places.assign(cache_.pools(), {std::vector<int32_t>(limits_.pass_tokens),
                                       std::vector<int32_t>(limits_.sequences * limits_.sequence_pages())});
  for (int64_t i = 0; i < limits_.sequences; ++i) batch.add_target(0);
  draw(model, inputs, {.repetition_penalty = 2});
}

}  // namespace burnish
