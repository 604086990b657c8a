#pragma once

// The final norm and the projection to the vocabulary, with whatever an adapter trains of them.

#include "model/pass.h"

namespace burnish {

void logits_forward(const Pass& pass, const Tensor& hidden, const Tensor& logits);

// Replaces `hidden` with its gradient, and spoils d_logits.
void logits_backward(const Pass& pass, const Tensor& d_logits, const Tensor& hidden);

}  // namespace burnish
