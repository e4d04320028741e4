// Reshapes views, without touching their data, so that kernels see long rows.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "core/tensor.h"

namespace lowlight {

using Views = std::initializer_list<Tensor*>;

inline bool same_shape(const Tensor& a, const Tensor& b) {
  return std::equal(a.size, a.size + 4, b.size);
}

// Repeats each axis of size 1, with a stride of 0, to the size that it has in `like`.
inline Tensor broadcast(Tensor tensor, const Tensor& like) {
  for (int axis = 0; axis < 4; ++axis) {
    if (tensor.size[axis] == 1) tensor.stride[axis] = 0;
    tensor.size[axis] = like.size[axis];
  }
  return tensor;
}

// Undoes `broadcast`.
inline Tensor without_repeats(Tensor tensor) {
  for (int axis = 0; axis < 4; ++axis) {
    if (tensor.stride[axis] == 0) tensor.size[axis] = 1;
  }
  return tensor;
}

inline Tensor images_of(Tensor batch, int64_t first, int64_t count) {
  batch.data = static_cast<char*>(batch.data) + first * batch.stride[kN] * item_size(batch.dtype);
  batch.size[kN] = count;
  return batch;
}

// Folds `axis` into W if that leaves the rows of every view evenly spaced.
inline void fold_into_rows(Axis axis, Views views) {
  const auto is_outer = [axis](const Tensor* view) {
    return !*view || view->size[axis] == 1 || view->size[kW] == 1 ||
           view->stride[axis] == view->size[kW] * view->stride[kW];
  };
  const auto is_inner = [axis](const Tensor* view) {
    return !*view || view->stride[kW] == view->size[axis] * view->stride[axis];
  };
  const bool outer = std::all_of(views.begin(), views.end(), is_outer);
  if (!outer && !std::all_of(views.begin(), views.end(), is_inner)) return;
  for (Tensor* view : views) {
    if (!outer || view->size[kW] == 1) view->stride[kW] = view->stride[axis];
    view->size[kW] *= view->size[axis];
    view->size[axis] = 1;
  }
}

}  // namespace lowlight
