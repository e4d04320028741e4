// The photo denoiser works on 2×2 blocks of pixels, whose samples lie colour by colour.
#pragma once

#include "math/tone_grid.h"

namespace lowlight::math {

constexpr int kCorners = 4, kBlockSamples = kColours * kCorners;

// How far each sample lies from the mean of its colour.
template <class V>
struct Details {
  V of[kBlockSamples];

  LOWLIGHT_INLINE explicit Details(const V (&block)[kBlockSamples]) {
    LOWLIGHT_UNROLL
    for (int k = 0; k < kBlockSamples; ++k) {
      const int first = k - k % kCorners;
      of[k] =
          block[k] - (block[first] + block[first + 1] + block[first + 2] + block[first + 3]) / 4;
    }
  }

  LOWLIGHT_INLINE V half_of_sizes() const {
    V total{};
    LOWLIGHT_UNROLL
    for (int k = 0; k < kBlockSamples; ++k) total += of[k] < V{} ? -of[k] : of[k];
    return total / 2;
  }
};

// Lets a block's pixels change unequally only as far as they differ. V is a number or a vector.
template <class V>
LOWLIGHT_INLINE void without_pattern(V (&changes)[kBlockSamples],
                                     const V (&samples)[kBlockSamples]) {
  const V most = Details<V>(samples).half_of_sizes();
  const Details<V> details(changes);
  LOWLIGHT_UNROLL
  for (int k = 0; k < kBlockSamples; ++k) {
    const V held = details.of[k] > most ? most : details.of[k];
    changes[k] = changes[k] - details.of[k] + (held < -most ? -most : held);
  }
}

// Turns both inputs into their gradients.
template <class Real>
LOWLIGHT_INLINE void without_pattern_grad(const Real (&grad)[kBlockSamples],
                                          Real (&changes)[kBlockSamples],
                                          Real (&samples)[kBlockSamples]) {
  const Details<Real> of_samples(samples), of_changes(changes);
  const Real most = of_samples.half_of_sizes();
  Real grad_most = 0;
  LOWLIGHT_UNROLL
  for (int k = 0; k < kBlockSamples; ++k) {
    const int side = (of_changes.of[k] > most) - (of_changes.of[k] < -most);
    grad_most += Real(side) * grad[k];
    changes[k] = side ? grad[k] : 0;
    samples[k] = Real((of_samples.of[k] > 0) - (of_samples.of[k] < 0));
  }
  const Details<Real> withheld(changes), signs(samples);
  LOWLIGHT_UNROLL
  for (int k = 0; k < kBlockSamples; ++k) {
    changes[k] = grad[k] - withheld.of[k];
    samples[k] = grad_most / 2 * signs.of[k];
  }
}

}  // namespace lowlight::math
