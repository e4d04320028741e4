// A strided N×C×H×W view of memory that the caller owns, and the ways kernels cut one up.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace lowlight {

enum Axis { kN, kC, kH, kW };

struct Tensor {
  void* data = nullptr;  // Null for an output that was not asked for.
  DType dtype = DType::kFloat32;
  int64_t size[4] = {};
  int64_t stride[4] = {};  // In elements.

  LOWLIGHT_INLINE explicit operator bool() const { return data != nullptr; }

  LOWLIGHT_INLINE int64_t numel() const { return size[kN] * size[kC] * size[kH] * size[kW]; }

  template <class T>
  LOWLIGHT_INLINE T* at(int64_t n, int64_t c, int64_t y, int64_t x) const {
    return static_cast<T*>(data) + n * stride[kN] + c * stride[kC] + y * stride[kH] +
           x * stride[kW];
  }
};

LOWLIGHT_INLINE int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }

// Returns index % base and leaves index / base, without dividing where it can: GPUs do so slowly.
LOWLIGHT_INLINE int64_t take_digit(int64_t& index, int64_t base) {
  if (base == 1) return 0;
  const int64_t rest = index < base ? 0 : index / base, digit = index - rest * base;
  index = rest;
  return digit;
}

// A rectangle of one plane.
struct Tile {
  int64_t n, c, y, x;
  int rows, columns;
};

// Numbers the tiles that cover a stack of planes. It depends on shapes alone, so partial sums
// kept per tile add up to the same bits whatever runs them.
class Tiling {
 public:
  Tiling(int64_t batch, int64_t channels, int64_t height, int64_t width, int rows, int columns)
      : channels_(channels),
        height_(height),
        width_(width),
        down_(ceil_div(height, rows)),
        across_(ceil_div(width, columns)),
        count_(batch * channels * down_ * across_),
        rows_(rows),
        columns_(columns) {}

  LOWLIGHT_INLINE int64_t count() const { return count_; }

  LOWLIGHT_INLINE Tile operator[](int64_t index) const {
    const int64_t x = take_digit(index, across_) * columns_, y = take_digit(index, down_) * rows_;
    const int64_t c = take_digit(index, channels_);
    const int rows = int(height_ - y < rows_ ? height_ - y : rows_);
    const int columns = int(width_ - x < columns_ ? width_ - x : columns_);
    return {index, c, y, x, rows, columns};
  }

 private:
  int64_t channels_, height_, width_, down_, across_, count_;
  int rows_, columns_;
};

// Tiles that each stand for all the channels of their pixels.
inline Tiling pixel_tiling(const Tensor& x, int rows, int columns) {
  return {x.size[kN], 1, x.size[kH], x.size[kW], rows, columns};
}

// Tiles of single channels, over planes that are `margin` smaller than those of `x`.
inline Tiling plane_tiling(const Tensor& x, int rows, int columns, int margin) {
  return {x.size[kN], x.size[kC], x.size[kH] - margin, x.size[kW] - margin, rows, columns};
}

}  // namespace lowlight
