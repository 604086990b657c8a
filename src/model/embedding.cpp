#include "model/embedding.h"

#include "model/whole_table.h"

namespace burnish {
namespace {

// The embedding may be sharded by vocabulary: each shard then looks up only its own tokens. In a dry run
// every token is 0, so the first shard takes them all, which is the worst case.
void embed_by_base(const Pass& pass, float scale, const Tensor& x) {
  Device& device = pass.device;
  const Weights& weights = pass.model.weights;
  std::vector<TokenId> tokens;
  weights.for_each_slice(Walk::kEmbedding, [&](const VocabularySlice& slice) {
    if (slice.matrix.rows == weights.spec.vocabulary)
      return device.run(op::Embed{slice.matrix, pass.batch.tokens, scale, x});
    if (slice.first == 0) {
      tokens = device.download<TokenId>(pass.batch.tokens);
      device.run(op::Zero{x});
    }
    std::vector<int32_t> rows;
    std::vector<TokenId> within;
    for (int32_t row = 0; row < std::ssize(tokens); ++row) {
      if (tokens[row] < slice.first || tokens[row] >= slice.first + slice.matrix.rows) continue;
      rows.push_back(row);
      within.push_back(static_cast<TokenId>(tokens[row] - slice.first));
    }
    if (rows.empty()) return;
    const auto scope = device.scope();
    const Tensor found = device.tensor(std::ssize(rows), x.columns);
    device.run(op::Embed{slice.matrix, device.copy_of(within), scale, found});
    device.run(op::ScatterRows{found, device.copy_of(rows), x});
  });
}

// The tokens' rows of LoRA's first factor, in the current arena scope.
Tensor low_of_tokens(const Pass& pass, const TableAdapter& table) {
  const Tensor low = pass.device.tensor(pass.batch.tokens.rows, table.by_token.columns);
  pass.device.run(op::GatherRows{table.by_token, pass.batch.tokens, low});
  return low;
}

}  // namespace

void embed(const Pass& pass, const Tensor& x) {
  Device& device = pass.device;
  const float scale = pass.model.spec.embedding_scale;
  const TableAdapter table = pass.model.table(kEmbeddingTable);
  if (!table) return embed_by_base(pass, scale, x);
  table.is_whole()
      ? gather_table_rows(device, pass.model.trained(), table.values, Walk::kEmbedding, pass.batch.tokens, x)
      : embed_by_base(pass, 1, x);
  if (table.tokens) device.run(op::GatherRows{table.values, pass.batch.tokens, x, table.places});
  if (table.by_token) {
    const auto scope = device.scope();
    device.run(op::Product{
        .a = low_of_tokens(pass, table), .b = table.by_hidden, .scale = table.scale, .addend = x, .y = x});
  }
  if (scale != 1) device.run(op::Scale{x, scale, {}, x});
}

// Every part of a layer has the same dx, so only the first adds it.
void embed_backward(const Pass& pass, const Tensor& dx) {
  Device& device = pass.device;
  const TableAdapter table = pass.model.table(kEmbeddingTable);
  if (!table || pass.model.ranks().part() > 0) return;
  if (const float scale = pass.model.spec.embedding_scale; scale != 1)
    device.run(op::Scale{dx, scale, {}, dx});
  if (table.is_whole())
    scatter_table_rows(device, pass.gradient, table.values, Walk::kEmbeddingBackward, pass.batch.tokens, dx);
  if (table.tokens)
    device.run(op::ScatterRows{dx, pass.batch.tokens, pass.gradient.of(table.values), table.places});
  if (!table.by_token) return;
  const auto scope = device.scope();
  const Tensor low = low_of_tokens(pass, table);
  pass.add_gradient(table.by_hidden, low, dx, table.scale);
  device.run(op::Product{.a = dx, .b = table.by_hidden, .transpose_b = true, .scale = table.scale, .y = low});
  device.run(op::ScatterRows{low, pass.batch.tokens, pass.gradient.of(table.by_token)});
}

}  // namespace burnish
