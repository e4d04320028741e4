// What a device has to implement. core/ops.cpp has checked every argument that arrives here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "core/grid.h"
#include "core/tensor.h"

namespace lowlight {

struct PowerMap {
  Tensor x, eta, out;  // `eta` has been broadcast to the shape of `x`.
  double eps;
};

struct PowerMapGrad {
  Tensor grad, x, eta, grad_x;
  // Summed over channels if `sum_channels`, and over each run of a row if `sum_runs`.
  // Its dtype is that of `x` or the wide one.
  Tensor grad_eta;
  bool sum_channels, sum_runs;
  double eps;
};

struct Polynomial {
  Tensor x, coeffs, out;  // `coeffs` has been broadcast to the images, rows and columns of `x`.
  int64_t degree;
};

struct PolynomialGrad {
  Tensor grad, x, coeffs, grad_x;
  Tensor grad_coeffs;  // As `PowerMapGrad::grad_eta`.
  bool sum_runs;
  int64_t degree;
};

struct LogGradient {
  Tensor x;
  double delta, eps;
  double share_x, share_y;  // What one difference along each axis counts for in the mean.
};

struct LogGradientGrad : LogGradient {
  Tensor grad, grad_x;
};

struct Ssim {
  Tensor x, y;
  double c1, c2;
  double share;  // What one window counts for in the mean.
};

struct SsimGrad : Ssim {
  Tensor grad, grad_x, grad_y;  // `grad` has a value for each image.
};

struct ToneGrid {
  Tensor x, out;
  Slicing slicing;
};

struct ToneGridGrad {
  Tensor grad, x, grad_x;
  Tensor terms, sums;  // For `sum_terms`, if the grid's gradient is wanted.
  Slicing slicing;
};

// out = scale * (terms summed over each axis on which `out` has size 1).
struct Sum {
  Tensor terms, out;
  double scale;
};

// What the caller lends to one op.
struct Context {
  int device;
  uintptr_t stream;
  std::function<void*(size_t bytes)> allocate;  // Valid for this op's work on `stream`.

  Tensor scratch(DType dtype, int64_t n, int64_t c, int64_t h, int64_t w) const {
    void* data = allocate(size_t(n * c * h * w) * size_t(item_size(dtype)));
    return {data, dtype, {n, c, h, w}, {c * h * w, h * w, w, 1}};
  }
};

// The two losses return one partial sum per tile, image after image, in scratch memory.
struct Backend {
  int (*run_length)(DType);  // Of the runs into which pointwise kernels cut a row.
  void (*power_map)(const Context&, const PowerMap&);
  void (*power_map_grad)(const Context&, const PowerMapGrad&);
  void (*polynomial)(const Context&, const Polynomial&);
  void (*polynomial_grad)(const Context&, const PolynomialGrad&);
  Tensor (*log_gradient)(const Context&, const LogGradient&);
  void (*log_gradient_grad)(const Context&, const LogGradientGrad&);
  Tensor (*ssim)(const Context&, const Ssim&);
  void (*ssim_grad)(const Context&, const SsimGrad&);
  void (*tone_grid)(const Context&, const ToneGrid&);
  void (*tone_grid_grad)(const Context&, const ToneGridGrad&);
  void (*sum)(const Context&, const Sum&);
};

}  // namespace lowlight
