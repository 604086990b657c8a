#pragma once

#include "model/pass.h"

namespace burnish {

// Fills x, fp32 [tokens, hidden], for the pass's batch.
void embed(const Pass& pass, const Tensor& x);

// Adds to the gradient of whatever is trained of the embedding, and spoils dx.
void embed_backward(const Pass& pass, const Tensor& dx);

}  // namespace burnish
