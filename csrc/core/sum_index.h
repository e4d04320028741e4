// Index arithmetic for the Sum kernel of every device.
#pragma once

#include "core/backend.h"

namespace lowlight {

// The offset of the element at place `index` in a row-major walk of `size`.
LOWLIGHT_INLINE int64_t offset_at(int64_t index, const int64_t (&size)[4],
                                  const int64_t (&stride)[4]) {
  int64_t offset = 0;
  LOWLIGHT_UNROLL
  for (int axis = 3; axis >= 0; --axis) offset += take_digit(index, size[axis]) * stride[axis];
  return offset;
}

// The terms of the first output; those of the others lie at an offset.
inline Tensor first_terms(const Sum& op) {
  Tensor terms = op.terms;
  for (int axis = 0; axis < 4; ++axis) {
    if (op.out.size[axis] != 1) terms.size[axis] = 1;
  }
  if (op.terms.numel() == 0) terms.size[kN] = 0;
  return terms;
}

}  // namespace lowlight
