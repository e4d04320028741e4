// One block of `without_pattern`, for all devices. Only training and GPUs come here.
#pragma once

#include "core/backend.h"
#include "math/blocks.h"

namespace lowlight {

template <class T>
LOWLIGHT_INLINE void block_without_pattern(const WithoutPattern& op, int64_t n, int64_t y,
                                           int64_t x) {
  using Block = Wide<T>[math::kBlockSamples];
  Block changes, samples, grad;
  LOWLIGHT_UNROLL
  for (int k = 0; k < math::kBlockSamples; ++k) {
    changes[k] = Wide<T>(*op.x.at<T>(n, k, y, x));
    samples[k] = Wide<T>(*op.samples.at<T>(n, k, y, x));
    grad[k] = op.grad ? Wide<T>(*op.grad.at<T>(n, k, y, x)) : 0;
  }
  op.grad ? math::without_pattern_grad(grad, changes, samples)
          : math::without_pattern(changes, samples);
  LOWLIGHT_UNROLL
  for (int k = 0; k < math::kBlockSamples; ++k) {
    if (op.out) *op.out.at<T>(n, k, y, x) = T(changes[k]);
    if (op.grad_samples) *op.grad_samples.at<T>(n, k, y, x) = T(samples[k]);
  }
}

}  // namespace lowlight
