// The ops for any device. They check every shape and dtype, and throw std::invalid_argument.
#pragma once

#include <optional>

#include "core/backend.h"

namespace lowlight {

Slicing checked_slicing(const Tensor& x, const Tensor& grid, double top, double left, double height,
                        double width);

struct Ops {
  using Wanted = std::optional<Tensor>;

  const Backend& backend;
  Context context;

  void power_map(Tensor x, Tensor eta, double eps, Tensor out) const;
  void power_map_backward(Tensor grad, Tensor x, Tensor eta, double eps, Wanted grad_x,
                          Wanted grad_eta) const;

  void polynomial(Tensor x, Tensor coeffs, Tensor out) const;
  void polynomial_backward(Tensor grad, Tensor x, Tensor coeffs, Wanted grad_x,
                           Wanted grad_coeffs) const;

  void log_gradient_loss(Tensor x, double delta, double eps, Tensor out) const;
  void log_gradient_loss_backward(Tensor grad, Tensor x, double delta, double eps,
                                  Wanted grad_x) const;

  // `out` is a scalar, or N×1×1×1 for the mean of each image.
  void ssim(Tensor x, Tensor y, double data_range, Tensor out) const;
  void ssim_backward(Tensor grad, Tensor x, Tensor y, double data_range, Wanted grad_x,
                     Wanted grad_y) const;

  // `x` lies at (top, left) in a frame of height × width pixels, which the grid covers.
  void tone_grid(Tensor x, Tensor grid, double top, double left, double height, double width,
                 Tensor out) const;
  void tone_grid_backward(Tensor grad, Tensor x, Tensor grid, double top, double left,
                          double height, double width, Wanted grad_x, Wanted grad_grid) const;
};

}  // namespace lowlight
