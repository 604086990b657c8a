#pragma once

// Tensor parallelism: which of a layer's heads, and which of its MLP's width, each of several parts has.

#include "formats/nf4.h"
#include "model/spec.h"

namespace burnish {

struct Extent {
  int64_t first = 0;
  int64_t count = 0;
};

// A block of one of a site's projections.
struct MatrixCut {
  size_t projection = 0;
  Extent outputs;
  Extent inputs;
};

// The site that leaves a branch is cut by inputs, so the parts' results add up. The one that enters is cut by
// outputs, so the gradients of its input do.
constexpr bool is_cut_by_inputs(Site site) { return site == Site::kOutput || site == Site::kDown; }

// The parts get as many heads each. Where key heads are fewer than parts, neighbours repeat one.
bool can_split(const ModelSpec& spec, int parts);

// The narrower model that one part computes. No part is wider than the first.
ModelSpec spec_of_part(const ModelSpec& spec, int part, int parts);

// In the order of that model's outputs. With one part, each projection whole.
std::vector<MatrixCut> cuts_of(const ModelSpec& spec, Site site, int part, int parts);

// A cut of a 4-bit matrix keeps its values. Its scales become plain floats, since nested ones are shared
// along whole rows, and its blocks are small enough to cross none of the original's edges.
Nf4Blocks blocks_of_cut(Nf4Blocks blocks, int64_t columns, const MatrixCut& cut);
Nf4Matrix cut_nf4(const Nf4Matrix& whole, const MatrixCut& cut);

}  // namespace burnish
