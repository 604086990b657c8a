#pragma once

#include "device/operations.h"

// The recurrences, a token at a time. Each segment is taken alone, with its parent's rows before its own.
namespace burnish::test::reference {

void define(const op::Convolve& op);
void define(const op::ConvolveBackward& op);
void define(const op::DeltaRule& op);
void define(const op::DeltaRuleDecode& op);
void define(const op::DeltaRuleBackward& op);

}  // namespace burnish::test::reference
