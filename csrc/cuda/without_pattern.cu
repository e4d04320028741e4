#include "core/blocks.h"
#include "cuda/launch.cuh"

namespace lowlight::cuda {
namespace {

template <class T>
LOWLIGHT_KERNEL without_pattern_kernel(const WithoutPattern op, const Tiling runs) {
  for_each_item(runs.count(), [&](int64_t index) {
    const Tile run = runs[index];
    if (int(threadIdx.x) >= run.columns) return;
    block_without_pattern<T>(op, run.n, run.y, run.x + threadIdx.x);
  });
}

}  // namespace

void without_pattern(const Context& context, const WithoutPattern& op) {
  with_stored_type(op.x.dtype, [&](auto stored) {
    const Tiling runs = pixel_tiling(op.x, 1, kThreads);
    launch(context, without_pattern_kernel<decltype(stored)>, runs.count(), op, runs);
  });
}

}  // namespace lowlight::cuda
