// All the CPU's kernels. The build compiles this file once for each instruction set, named by BURNISH_LEVEL.

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/attention_backward.h"
#include "backends/cpu/kernels/columns.h"
#include "backends/cpu/kernels/convolution.h"
#include "backends/cpu/kernels/delta_rule_backward.h"
#include "backends/cpu/kernels/delta_rule_decode.h"
#include "backends/cpu/kernels/experts.h"
#include "backends/cpu/kernels/logits.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/kernels/moves.h"
#include "backends/cpu/kernels/optimizer.h"
#include "backends/cpu/kernels/routing.h"
#include "backends/cpu/kernels/rowwise.h"

namespace burnish::cpu {

namespace {

// The type of the operands, for the operations that multiply them.
DType operand_type(const op::Matmul& op) { return op.x.type; }
DType operand_type(const op::MatmulBackward& op) { return op.dy.type; }
DType operand_type(const op::Product& op) { return op.a.type; }
DType operand_type(const op::ProductGroup& op) { return op.products.front().a.type; }
DType operand_type(const op::ExpertMatmul& op) { return op.x.type; }
DType operand_type(const op::ExpertMatmulBackward& op) { return op.dy.type; }
DType operand_type(const op::Attend& op) { return op.y.type; }
DType operand_type(const op::AttendBackward& op) { return op.y.type; }

}  // namespace

void HWY_CONCAT(run_, BURNISH_LEVEL)(ThreadPool& pool, const Arithmetic& arithmetic,
                                     const Operation& operation) {
  visit_steps(operation, [&](const auto& step) {
    if constexpr (requires { operand_type(step); }) {
      BURNISH_LEVEL::with_dot(operand_type(step), arithmetic, [&]<typename Dot>(Dot /*dot*/) {
        BURNISH_LEVEL::execute<Dot>(pool, step, arithmetic);
      });
    } else {
      BURNISH_LEVEL::execute(pool, step);
    }
  });
}

}  // namespace burnish::cpu
