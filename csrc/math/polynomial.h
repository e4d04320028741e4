// x + sum of A_k * x**k, by Horner's rule. `coefficient(k)` returns A_(k+1).
#pragma once

#include "math/common.h"

namespace lowlight::math {

constexpr int kTunedDegree = 3;

template <class V, class Degree, class Coefficient>
LOWLIGHT_INLINE V polynomial(V x, Degree degree, Coefficient coefficient) {
  V sum = coefficient(degree - 1);
  for (Degree k = degree - 1; k > 0; --k) sum = sum * x + coefficient(k - 1);
  return sum * x + x;
}

template <class Real, class V, class Degree, class Coefficient>
LOWLIGHT_INLINE V polynomial_grad_x(V grad, V x, Degree degree, Coefficient coefficient) {
  V slope = coefficient(degree - 1) * Real(degree);
  for (Degree k = degree - 1; k > 0; --k) slope = slope * x + coefficient(k - 1) * Real(k);
  return grad * slope + grad;
}

// Hands the gradient of A_(k+1) to `emit(k, gradient)`.
template <class V, class Degree, class Emit>
LOWLIGHT_INLINE void polynomial_grad_coefficients(V grad, V x, Degree degree, Emit emit) {
  for (Degree k = 0; k < degree; ++k) {
    grad = grad * x;
    emit(k, grad);
  }
}

}  // namespace lowlight::math
