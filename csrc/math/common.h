// The headers in math/ hold the per-pixel maths of every op, once, for all devices.
//
// They are templates over a policy M with `Value` (a scalar on CUDA, a SIMD vector on the CPU),
// `Real` (its element type), and `log2` and `exp2`. They choose with ?: alone, as vectors can.
#pragma once

#include "core/portability.h"

namespace lowlight::math {

constexpr double kLn2 = 0.693147180559945309417;

template <class M>
using Value = typename M::Value;

template <class M>
LOWLIGHT_INLINE Value<M> constant(double value) {
  return typename M::Real(value) - Value<M>{};
}

// As torch's clamp_min: NaN stays NaN.
template <class V>
LOWLIGHT_INLINE V floor_at_zero(V x) {
  return x < V{} ? V{} : x;
}

}  // namespace lowlight::math
