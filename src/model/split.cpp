#include "model/split.h"

#include <algorithm>
#include <numeric>

namespace burnish {
namespace {

// In columns.
struct LayerPart {
  Extent queries;
  Extent keys;
  Extent mlp;
};

LayerPart part_of_layer(const ModelSpec& spec, int64_t part, int64_t parts) {
  const int64_t queries = spec.query_width() / parts;
  const int64_t key_heads = std::max<int64_t>(1, spec.key_heads / parts);
  // The MLP is cut between NF4's blocks, and so between whole vectors, even if that is a little uneven.
  int64_t grain = std::gcd(spec.mlp_width, Nf4Blocks{}.size);
  while (spec.mlp_width / grain < parts) grain /= 2;
  const auto [each, spare] = std::div(spec.mlp_width / grain, parts);
  return {{part * queries, queries},
          {part * spec.key_heads / parts * spec.head_size, key_heads * spec.head_size},
          {(part * each + std::min(part, spare)) * grain, (each + (part < spare ? 1 : 0)) * grain}};
}

}  // namespace

bool can_split(const ModelSpec& spec, int parts) {
  return spec.heads % parts == 0 && (spec.key_heads % parts == 0 || parts % spec.key_heads == 0) &&
         spec.mlp_width >= parts;
}

ModelSpec spec_of_part(const ModelSpec& spec, int part, int parts) {
  const LayerPart own = part_of_layer(spec, part, parts);
  ModelSpec narrow = spec;
  narrow.heads = own.queries.count / spec.head_size;
  narrow.key_heads = own.keys.count / spec.head_size;
  narrow.mlp_width = own.mlp.count;
  return narrow;
}

std::vector<MatrixCut> cuts_of(const ModelSpec& spec, Site site, int part, int parts) {
  const LayerPart own = part_of_layer(spec, part, parts);
  const Extent hidden{0, spec.hidden};
  if (is_cut_by_inputs(site)) return {{0, hidden, site == Site::kOutput ? own.queries : own.mlp}};
  if (spec.fused_projections && parts == 1) return {{0, {0, spec.projections(site).front().outputs}, hidden}};

  std::vector<MatrixCut> cuts;
  int64_t before = 0;  // the outputs that precede these in a fused projection
  const auto add = [&](Extent outputs, int64_t whole) {
    cuts.push_back(
        {spec.fused_projections ? 0 : cuts.size(), {before + outputs.first, outputs.count}, hidden});
    if (spec.fused_projections) before += whole;
  };
  if (site == Site::kQkv) add(own.queries, spec.query_width());
  for (int i = 0; i < 2; ++i)
    site == Site::kQkv ? add(own.keys, spec.key_width()) : add(own.mlp, spec.mlp_width);
  return cuts;
}

Nf4Blocks blocks_of_cut(Nf4Blocks blocks, int64_t columns, const MatrixCut& cut) {
  return {std::gcd(std::gcd(blocks.size, columns), std::gcd(cut.inputs.first, cut.inputs.count)), 0};
}

Nf4Matrix cut_nf4(const Nf4Matrix& whole, const MatrixCut& cut) {
  Nf4Matrix part{cut.outputs.count, cut.inputs.count, blocks_of_cut(whole.blocks, whole.columns, cut),
                 whole.levels};
  part.codes.resize(divide_up(part.rows * part.columns, 2));
  for (int64_t row = 0; row < part.rows; ++row) {
    const int64_t from = (cut.outputs.first + row) * whole.columns + cut.inputs.first;
    const int64_t to = row * part.columns;
    for (int64_t i = 0; i < part.columns; i += part.blocks.size)
      part.scales.push_back(whole.scale((from + i) / whole.blocks.size));
    if (part.blocks.size > 1) {  // then rows are whole bytes, on both sides
      std::copy_n(&whole.codes[from / 2], part.columns / 2, &part.codes[to / 2]);
      continue;
    }
    for (int64_t i = 0; i < part.columns; ++i)
      part.codes[(to + i) / 2] |= whole.code(from + i) << ((to + i) % 2 == 0 ? 4 : 0);
  }
  return part;
}

}  // namespace burnish
