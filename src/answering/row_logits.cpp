#include "answering/row_logits.h"

#include <algorithm>
#include <cmath>

#include "loading/memory_plan.h"
#include "model/decoder.h"
#include "model/logits.h"

namespace burnish {
namespace {

// In a dry run, `logits` is empty.
void run_for_logits(Device& device, const Model& model, const LogitsRow& row, std::span<float> logits) {
  constexpr int64_t kChunk = 128;
  constexpr int64_t kMlpTile = 1024;
  const auto length = static_cast<int32_t>(row.prompt.ids.size());
  Batch batch;
  batch.add_segment(row.prompt.ids, {.sequence_length = length}, -1, row.prompt.images);
  for (auto position = static_cast<int32_t>(length - row.wanted); position < length; ++position)
    batch.add_target(position);

  const auto scope = device.scope();
  const Pass pass{.device = device,
                  .model = model,
                  .batch = model.upload(device, batch),
                  .has_fp32_logits = true,
                  .mlp_tile = kMlpTile};
  const Decoder decoder(pass, Keep::kNothing);
  const int64_t vocabulary = model.spec.vocabulary;
  for (int64_t first = 0; first < row.wanted; first += kChunk) {
    const auto of_chunk = device.scope();
    const Tensor chunk = device.tensor(std::min(kChunk, row.wanted - first), vocabulary, MemoryUse::kLogits);
    logits_forward(pass, decoder.output().slice_rows(first, chunk.rows), chunk);
    if (device.is_dry_run()) return;
    device.backend().download(
        chunk, std::as_writable_bytes(logits.subspan(first * vocabulary, chunk.rows * vocabulary)));
  }
}

void find_logits(Device& device, const Model& model, const LogitsRow& row, std::span<float> logits) {
  run_for_logits(device, model, row, logits);
  if (!device.may_overflow()) return;
  if (!device.is_dry_run() && std::ranges::all_of(logits, [](float value) { return std::isfinite(value); }))
    return;
  const auto wide = device.widen();
  run_for_logits(device, model, row, logits);
}

void check_logits_row(const LogitsRow& row, size_t index, const ModelSpec& spec) {
  if (std::ssize(row.prompt.ids) > spec.context_length)
    throw InputError("row {} has {} tokens, and the model takes {}. Give the tokenizer truncation=True",
                     index, row.prompt.ids.size(), spec.context_length);
  for (const TokenId id : row.prompt.ids) {
    if (id < 0 || id >= spec.vocabulary)
      throw InputError("row {}: {} is outside the model's vocabulary of {} tokens. Use the model's tokenizer",
                       index, id, spec.vocabulary);
  }
}

}  // namespace

void compute_logits(LoadedModel& model, std::span<const LogitsRow> rows, std::span<float> logits,
                    const JobCallbacks& callbacks) {
  LogitsRow largest;
  for (size_t i = 0; i < rows.size(); ++i) {
    check_logits_row(rows[i], i, model.spec());
    largest.prompt.ids.resize(std::max(largest.prompt.ids.size(), rows[i].prompt.ids.size()));
    largest.wanted = std::max(largest.wanted, rows[i].wanted);
  }
  if (largest.wanted == 0) return;
  model.open_weights();
  MemoryPlan plan = start_memory_plan(model, false);
  plan.tensors = model.measure(
      [&](Device& device, const Model& counted) { find_logits(device, counted, largest, {}); }, {});
  if (model.backend().shares_host_memory()) plan.runtime += model.image_bytes_on_host(0);
  if (!plan.fits()) throw ResourceError("{}", describe_shortfall(plan, model, {}));
  model.load();

  Device device(model.backend(), plan.job_bytes());
  const float cap = model.spec().logit_softcap;
  for (const LogitsRow& row : rows) {
    if (row.wanted == 0) continue;
    callbacks.stop_if_cancelled();
    const std::span<float> own = logits.first(row.wanted * model.spec().vocabulary);
    logits = logits.subspan(own.size());
    find_logits(device, model.model(), row, own);
    if (cap != 0) std::ranges::transform(own, own.begin(), [&](float x) { return cap * std::tanh(x / cap); });
  }
}

}  // namespace burnish
