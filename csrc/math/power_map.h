#pragma once

#include "math/common.h"

namespace lowlight::math {

// (max(x, 0) + eps) ** eta and its derivatives. All three are 0 where the base is.
template <class M>
struct Power {
  using V = Value<M>;
  V x, eta, base, log2_base;

  LOWLIGHT_INLINE Power(V input, V exponent, V eps)
      : Power(input, exponent, eps, logarithm(input, eps)) {}

  // For a CPU, which overlaps the vectors of two short loops better than those of one long one.
  LOWLIGHT_INLINE Power(V input, V exponent, V eps, V known_logarithm)
      : x(input), eta(exponent), base(floor_at_zero(input) + eps), log2_base(known_logarithm) {}

  static LOWLIGHT_INLINE V logarithm(V input, V eps) { return M::log2(floor_at_zero(input) + eps); }

  LOWLIGHT_INLINE V value() const { return base == V{} ? V{} : raised_to(eta); }

  LOWLIGHT_INLINE V grad_x(V grad) const {
    const V slope = eta == V{} ? V{} : grad * eta * raised_to(eta - constant<M>(1));
    const V lit = base == V{} ? V{} : slope;
    return x >= V{} ? lit : V{};
  }

  LOWLIGHT_INLINE V grad_eta(V grad) const {
    return base == V{} ? V{} : grad * raised_to(eta) * (log2_base * constant<M>(kLn2));
  }

 private:
  // As pow: anything to the power 0, and 1 to any power, is 1, even with NaN or infinity.
  LOWLIGHT_INLINE V raised_to(V exponent) const {
    const V product = exponent == V{} ? V{} : exponent * log2_base;
    return M::exp2(log2_base == V{} ? V{} : product);
  }
};

}  // namespace lowlight::math
