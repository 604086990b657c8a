// All the CPU's kernels. The build compiles this file once for each instruction set, named by BURNISH_LEVEL.

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/attention_backward.h"
#include "backends/cpu/kernels/logits.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/kernels/moves.h"
#include "backends/cpu/kernels/optimizer.h"
#include "backends/cpu/kernels/rowwise.h"

namespace burnish::cpu {

void HWY_CONCAT(run_, BURNISH_LEVEL)(ThreadPool& pool, const Operation& operation) {
  visit_steps(operation, [&](const auto& step) { BURNISH_LEVEL::execute(pool, step); });
}

void HWY_CONCAT(multiply_in_bytes_, BURNISH_LEVEL)(ThreadPool& pool, const op::Matmul& op) {
  BURNISH_LEVEL::execute(pool, op, true);
}

}  // namespace burnish::cpu
