#include "core/ops.h"

#include <cmath>
#include <limits>
#include <stdexcept>
#include <string>

#include "core/layout.h"
#include "math/blocks.h"
#include "math/ssim.h"
#include "math/tone_grid.h"

namespace lowlight {
namespace {

std::string describe(const Tensor& tensor) {
  static const char* const names[] = {"float16", "bfloat16", "float32", "float64"};
  std::string text = names[int(tensor.dtype)];
  for (int axis = 0; axis < 4; ++axis) {
    text += (axis ? "x" : " ") + std::to_string(tensor.size[axis]);
  }
  return text;
}

void require_fit(bool fits, const char* name, const Tensor& tensor, const Tensor& other) {
  if (fits && tensor.dtype == other.dtype) return;
  throw std::invalid_argument(std::string(name) + " is " + describe(tensor) +
                              ", which does not fit " + describe(other));
}

void require_like(const char* name, const Tensor& tensor, const Tensor& other) {
  require_fit(same_shape(tensor, other), name, tensor, other);
}

void require_scalar(const char* name, const Tensor& tensor, const Tensor& x) {
  require_fit(tensor.numel() == 1, name, tensor, x);
}

Tensor gradient_of(const Tensor& input, const Ops::Wanted& gradient) {
  if (gradient) require_like("a gradient", *gradient, input);
  return gradient.value_or(Tensor{});
}

Tensor checked_exponent(const Tensor& eta, const Tensor& x) {
  bool fits = true;
  for (int axis = 0; axis < 4; ++axis) {
    fits &= eta.size[axis] == 1 || eta.size[axis] == x.size[axis];
  }
  require_fit(fits, "eta", eta, x);
  return broadcast(eta, x);
}

int64_t checked_degree(const Tensor& coeffs, const Tensor& x) {
  const int64_t degree = x.size[kC] ? coeffs.size[kC] / x.size[kC] : 1;
  Tensor expected = x;
  expected.size[kC] *= degree;
  require_fit(degree > 0 && same_shape(coeffs, expected), "coeffs", coeffs, x);
  return degree;
}

LogGradient log_gradient_arguments(const Tensor& x, double delta, double eps) {
  const auto share = [&x](Axis axis) {
    const int64_t differences = x.numel() ? x.numel() - x.numel() / x.size[axis] : 0;
    return differences ? 1.0 / double(differences) : 0.0;
  };
  return {x, delta, eps, share(kW), share(kH)};
}

Ssim ssim_arguments(const Tensor& x, const Tensor& y, double data_range) {
  require_like("y", y, x);
  if (x.size[kH] < math::kWindow || x.size[kW] < math::kWindow) {
    throw std::invalid_argument("x is " + describe(x) + ", smaller than the 11x11 window");
  }
  const double windows = double(plane_tiling(x, 1, 1, math::kWindow - 1).count());
  const double range_squared = data_range * data_range;
  return {x, y, 1e-4 * range_squared, 9e-4 * range_squared, 1 / windows};
}

void require_blocks(const Tensor& x, const Tensor& samples) {
  require_fit(x.size[kC] == math::kBlockSamples && same_shape(x, samples), "samples", samples, x);
}

// Writes `value` times the sum of nothing: 0 for 1, and NaN for NaN.
Sum empty_sum(const Tensor& out, double value) {
  return {Tensor{nullptr, wide_dtype(out.dtype)}, out, value};
}

Sum mean_of_nothing(const Tensor& out) {
  return empty_sum(out, std::numeric_limits<double>::quiet_NaN());
}

}  // namespace

Slicing checked_slicing(const Tensor& x, const Tensor& grid, double top, double left, double height,
                        double width) {
  constexpr int64_t kMostNodes = 1 << 28;  // Offsets into a row of the grid are ints.
  const bool fits = x.size[kC] == math::kColours && grid.size[kN] == x.size[kN] &&
                    grid.size[kC] % 2 == 0 && grid.size[kC] && grid.size[kH] && grid.size[kW] &&
                    grid.size[kH] < kMostNodes && grid.size[kC] * grid.size[kW] < kMostNodes;
  require_fit(fits, "grid", grid, x);
  if (x.numel() && !(height > 0 && width > 0 && std::isfinite(top + left + height + width))) {
    throw std::invalid_argument("the frame must be finite, and larger than 0");
  }
  return {grid, {top, height, grid.size[kH]}, {left, width, grid.size[kW]}, int(grid.size[kC] / 2)};
}

void Ops::power_map(Tensor x, Tensor eta, double eps, Tensor out) const {
  eta = checked_exponent(eta, x);
  require_like("out", out, x);
  if (x.numel() == 0) return;
  for (Axis axis : {kH, kC, kN}) fold_into_rows(axis, {&x, &eta, &out});
  backend.power_map(context, {x, eta, out, eps});
}

void Ops::power_map_backward(Tensor grad, Tensor x, Tensor eta, double eps, Wanted wanted_x,
                             Wanted wanted_eta) const {
  require_like("grad", grad, x);
  Tensor grad_x = gradient_of(x, wanted_x), grad_eta = gradient_of(eta, wanted_eta);
  eta = checked_exponent(eta, x);
  if (!wanted_x && !wanted_eta) return;
  if (x.numel() == 0) {
    if (grad_eta.numel()) backend.sum(context, empty_sum(grad_eta, 1));
    return;
  }

  grad_eta = broadcast(grad_eta, x);
  for (Axis axis : {kH, kC, kN}) fold_into_rows(axis, {&grad, &x, &eta, &grad_x, &grad_eta});
  grad_eta = without_repeats(grad_eta);

  // The kernel sums over channels and along runs. Whatever else `eta` spans takes a second pass.
  const bool sum_channels = grad_eta.size[kC] < x.size[kC];
  const bool sum_runs = grad_eta.size[kW] < x.size[kW];
  Tensor terms = grad_eta;
  terms.size[kN] = x.size[kN];
  terms.size[kH] = x.size[kH];
  if (sum_runs) terms.size[kW] = ceil_div(x.size[kW], backend.run_length(x.dtype));
  const bool second_pass = grad_eta && !same_shape(terms, grad_eta);
  if (second_pass) {
    terms = context.scratch(wide_dtype(x.dtype), terms.size[kN], terms.size[kC], terms.size[kH],
                            terms.size[kW]);
  }
  backend.power_map_grad(context, {grad, x, eta, grad_x, terms, sum_channels, sum_runs, eps});
  if (second_pass) backend.sum(context, {terms, grad_eta, 1});
}

void Ops::polynomial(Tensor x, Tensor coeffs, Tensor out) const {
  const int64_t degree = checked_degree(coeffs, x);
  require_like("out", out, x);
  if (x.numel() == 0) return;
  fold_into_rows(kH, {&x, &coeffs, &out});
  backend.polynomial(context, {x, coeffs, out, degree});
}

void Ops::polynomial_backward(Tensor grad, Tensor x, Tensor coeffs, Wanted wanted_x,
                              Wanted wanted_coeffs) const {
  const int64_t degree = checked_degree(coeffs, x);
  require_like("grad", grad, x);
  Tensor grad_x = gradient_of(x, wanted_x), grad_coeffs = gradient_of(coeffs, wanted_coeffs);
  if (x.numel() == 0) return;
  fold_into_rows(kH, {&grad, &x, &coeffs, &grad_x, &grad_coeffs});
  backend.polynomial_grad(context, {grad, x, coeffs, grad_x, grad_coeffs, degree});
}

void Ops::log_gradient_loss(Tensor x, double delta, double eps, Tensor out) const {
  require_scalar("out", out, x);
  if (x.numel() == 0) return backend.sum(context, mean_of_nothing(out));
  const Tensor terms = backend.log_gradient(context, log_gradient_arguments(x, delta, eps));
  backend.sum(context, {terms, out, 1});
}

void Ops::log_gradient_loss_backward(Tensor grad, Tensor x, double delta, double eps,
                                     Wanted wanted_x) const {
  require_scalar("grad", grad, x);
  const Tensor grad_x = gradient_of(x, wanted_x);
  if (grad_x.numel() == 0) return;
  backend.log_gradient_grad(context, {log_gradient_arguments(x, delta, eps), grad, grad_x});
}

void Ops::ssim(Tensor x, Tensor y, double data_range, Tensor out) const {
  const Ssim arguments = ssim_arguments(x, y, data_range);
  require_scalar("out", out, x);
  if (x.numel() == 0) return backend.sum(context, mean_of_nothing(out));
  backend.sum(context, {backend.ssim(context, arguments), out, arguments.share});
}

void Ops::ssim_backward(Tensor grad, Tensor x, Tensor y, double data_range, Wanted wanted_x,
                        Wanted wanted_y) const {
  const Ssim arguments = ssim_arguments(x, y, data_range);
  require_scalar("grad", grad, x);
  Tensor grad_x = gradient_of(x, wanted_x), grad_y = gradient_of(y, wanted_y);
  SsimGrad request{arguments, grad, grad_x, grad_y};
  if (!grad_x) {  // SSIM is symmetric, so kernels may count on the first gradient being wanted.
    std::swap(request.x, request.y);
    std::swap(request.grad_x, request.grad_y);
  }
  if (request.grad_x.numel()) backend.ssim_grad(context, request);
}

void Ops::tone_grid(Tensor x, Tensor grid, double top, double left, double height, double width,
                    Tensor out) const {
  const Slicing slicing = checked_slicing(x, grid, top, left, height, width);
  require_like("out", out, x);
  if (x.numel()) backend.tone_grid(context, {x, out, slicing});
}

void Ops::tone_grid_backward(Tensor grad, Tensor x, Tensor grid, double top, double left,
                             double height, double width, Wanted wanted_x,
                             Wanted wanted_grid) const {
  const Slicing slicing = checked_slicing(x, grid, top, left, height, width);
  require_like("grad", grad, x);
  const Tensor grad_x = gradient_of(x, wanted_x), grad_grid = gradient_of(grid, wanted_grid);
  if (!wanted_x && !wanted_grid) return;
  if (x.numel() == 0) {
    if (grad_grid.numel()) backend.sum(context, empty_sum(grad_grid, 1));
    return;
  }
  if (!wanted_grid) return backend.tone_grid_grad(context, {grad, x, grad_x, {}, {}, slicing});

  // More stripes give a GPU more threads, and take more memory.
  constexpr int64_t kRowsPerStripe = 8;
  const int64_t count = x.size[kN], stripes = ceil_div(x.size[kH], kRowsPerStripe * grid.size[kH]);
  const DType wide = wide_dtype(x.dtype);
  const Tensor terms = context.scratch(wide, count, kTerms, x.size[kH], x.size[kW]);
  const Tensor sums =
      context.scratch(wide, count * stripes, grid.size[kC], grid.size[kH], grid.size[kW]);
  backend.tone_grid_grad(context, {grad, x, grad_x, terms, sums, slicing});
  for (int64_t n = 0; n < count; ++n) {
    backend.sum(context, {images_of(sums, n * stripes, stripes), images_of(grad_grid, n, 1), 1});
  }
}

void Ops::without_pattern(Tensor x, Tensor samples, Tensor out) const {
  require_blocks(x, samples);
  require_like("out", out, x);
  if (x.numel()) backend.without_pattern(context, {x, samples, out, {}, {}});
}

void Ops::without_pattern_backward(Tensor grad, Tensor x, Tensor samples, Wanted wanted_x,
                                   Wanted wanted_samples) const {
  require_blocks(x, samples);
  require_like("grad", grad, x);
  const Tensor grad_x = gradient_of(x, wanted_x), grad_samples = gradient_of(x, wanted_samples);
  if (x.numel()) backend.without_pattern(context, {x, samples, grad_x, grad, grad_samples});
}

}  // namespace lowlight
