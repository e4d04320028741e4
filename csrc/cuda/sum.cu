#include "core/sum_index.h"
#include "cuda/launch.cuh"

namespace lowlight::cuda {
namespace {

// An output is the work of a whole block if `kShared`, and otherwise of one thread.
template <class T, bool kShared>
LOWLIGHT_KERNEL sum_kernel(const Sum op, const int64_t blocks) {
  const Tensor &terms = op.terms, &out = op.out;
  for_each_item(blocks, [&](int64_t block) {
    const int64_t index = kShared ? block : block * kThreads + threadIdx.x;
    if (index >= out.numel()) return;
    const Wide<T>* first =
        static_cast<const Wide<T>*>(terms.data) + offset_at(index, out.size, terms.stride);
    double total = 0;
    for (int64_t i = kShared ? threadIdx.x : 0; i < terms.numel(); i += kShared ? kThreads : 1) {
      total += double(first[offset_at(i, terms.size, terms.stride)]);
    }
    if constexpr (kShared) total = block_sum(total);
    if (kShared && threadIdx.x != 0) return;
    static_cast<T*>(out.data)[offset_at(index, out.size, out.stride)] =
        T(Wide<T>(total * op.scale));
  });
}

}  // namespace

void sum(const Context& context, const Sum& op) {
  const Sum first{first_terms(op), op.out, op.scale};
  const bool shared = first.terms.numel() >= kThreads / 2;
  const int64_t blocks = ceil_div(op.out.numel(), shared ? 1 : kThreads);
  with_stored_type(op.out.dtype, [&](auto stored) {
    using T = decltype(stored);
    launch(context, shared ? sum_kernel<T, true> : sum_kernel<T, false>, blocks, first, blocks);
  });
}

}  // namespace lowlight::cuda
