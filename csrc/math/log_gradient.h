// An edge joins two neighbouring pixels. It costs its energy, the sum over channels of their
// squared difference, times a weight that falls as the step in log luminance grows.
#pragma once

#include "math/common.h"

namespace lowlight::math {

constexpr double kLuminanceFloor = 1e-6;

// As torch's amax: NaN wins.
template <class V>
LOWLIGHT_INLINE V brighter(V peak, V value) {
  const V larger = value > peak ? value : peak;
  return value != value ? value : larger;
}

template <class M>
LOWLIGHT_INLINE Value<M> log2_luminance(Value<M> peak) {
  return M::log2(floor_at_zero(peak) + constant<M>(kLuminanceFloor));
}

template <class M>
struct Edge {
  using V = Value<M>;
  V step, power, weight;

  LOWLIGHT_INLINE Edge(V log2_from, V log2_to, V delta, V eps)
      : Edge(step_between(log2_from, log2_to),
             M::exp2(log2_power(step_between(log2_from, log2_to), delta)), eps) {}

  // For a CPU, which overlaps the vectors of short loops better than those of one long one.
  LOWLIGHT_INLINE Edge(V known_step, V known_power, V eps)
      : step(known_step), power(known_power), weight(constant<M>(1) / (power + eps)) {}

  static LOWLIGHT_INLINE V step_between(V log2_from, V log2_to) {
    return (log2_to - log2_from) * constant<M>(kLn2);
  }

  static LOWLIGHT_INLINE V log2_power(V of_step, V delta) {
    return delta * M::log2(of_step < V{} ? -of_step : of_step);
  }

  // The derivative of the cost by the log luminance of the second pixel.
  LOWLIGHT_INLINE V pull(V energy, V delta) const {
    return step == V{} ? V{} : -(energy * weight) * (weight * power) * delta / step;
  }
};

// Turns the summed pull on a pixel into the gradient of each of its `ties` brightest channels.
template <class M>
LOWLIGHT_INLINE Value<M> peak_gradient(Value<M> pull, Value<M> peak, Value<M> ties) {
  return peak >= Value<M>{} ? pull / ((peak + constant<M>(kLuminanceFloor)) * ties) : Value<M>{};
}

}  // namespace lowlight::math
