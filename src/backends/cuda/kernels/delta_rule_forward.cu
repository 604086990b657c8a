// The delta rule, a chunk at a time. The block of a segment without a parent goes through it, and then
// through each of its children, with the state in its registers.

#include "backends/cuda/kernels/delta_chunk.cuh"
#include "backends/cuda/kernels/kernels.h"

namespace burnish::cuda {
namespace {

// Either output may be absent.
__global__ void __launch_bounds__(kMatrixThreads, 1)
    delta_forward_kernel(const __grid_constant__ op::DeltaInputs in, const Tensor y,
                         const Tensor chunk_states) {
  const int root = blockIdx.x;
  if (row_of<Segment>(in.segments, root)->parent >= 0) return;
  const Slab slab(in, blockIdx.y, blockIdx.z);
  SlabState inherited{};
  for (int index = root; index < in.segments.rows; ++index) {
    const Segment segment = *row_of<Segment>(in.segments, index);
    if (index != root && segment.parent != root) continue;
    SlabState state = inherited;
    for (int offset = 0; offset < segment.length; offset += kChunkTokens) {
      if (chunk_states.address != 0 && offset > 0) state.write(chunk_states, segment.begin + offset, slab);
      const DeltaChunk chunk(in, slab, segment, offset);
      const SlabMatrix u = chunk.updates(state);
      if (y.address != 0) {
        SlabMatrix outputs = chunk.recall<Side::kQueries>(state).rows_times(chunk.from_start());
        add_product(outputs, chunk.overlaps<Side::kQueries>(), u, chunk.count, chunk.staging());
        outputs.write(chunk.window(y));
      }
      chunk.advance(state, u);
    }
    if (index == root) inherited = state;
  }
}

Grid forward_grid(const op::DeltaInputs& in) {
  return {blocks_over_slabs(in), kMatrixThreads, sizeof(ChunkShared)};
}

}  // namespace

void execute(const Queue& queue, const op::DeltaRule& op) {
  launch(queue, forward_grid(op.in), delta_forward_kernel, op.in, op.y, Tensor{});
}

void keep_chunk_states(const Queue& queue, const op::DeltaInputs& in, const Tensor& chunk_states) {
  if (in.values.rows <= kChunkTokens) return;
  launch(queue, forward_grid(in), delta_forward_kernel, in, Tensor{}, chunk_states);
}

}  // namespace burnish::cuda
