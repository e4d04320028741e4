#include "core/ops.h"

#include <cmath>
#include <limits>
#include <stdexcept>
#include <string>

#include "core/layout.h"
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

// Returns `parameter` broadcast to the shape of `like`.
Tensor checked_broadcast(const char* name, const Tensor& parameter, const Tensor& like) {
  bool fits = true;
  for (int axis = 0; axis < 4; ++axis) {
    fits &= parameter.size[axis] == 1 || parameter.size[axis] == like.size[axis];
  }
  require_fit(fits, name, parameter, like);
  return broadcast(parameter, like);
}

// Returns the degree, and broadcasts `coeffs`.
int64_t checked_degree(Tensor& coeffs, const Tensor& x) {
  const int64_t degree = x.size[kC] ? coeffs.size[kC] / x.size[kC] : 1;
  Tensor expected = x;
  expected.size[kC] *= degree;
  require_fit(degree > 0 && coeffs.size[kC] == expected.size[kC], "coeffs", coeffs, x);
  coeffs = checked_broadcast("coeffs", coeffs, expected);
  return degree;
}

// Where a pointwise kernel puts the gradient of a parameter that broadcasts to `x`. The kernel sums
// along runs, and over channels. Whatever else the parameter spans takes a second pass.
struct Terms {
  Tensor gradient, target;
  bool sum_runs, second_pass;

  Terms(const Ops& ops, const Tensor& wanted, const Tensor& x)
      : gradient(wanted), target(wanted), sum_runs(wanted.size[kW] < x.size[kW]) {
    target.size[kN] = x.size[kN];
    target.size[kH] = x.size[kH];
    if (sum_runs) target.size[kW] = ceil_div(x.size[kW], ops.backend.run_length(x.dtype));
    second_pass = gradient && !same_shape(target, gradient);
    if (!second_pass) return;
    target = ops.context.scratch(wide_dtype(x.dtype), target.size[kN], target.size[kC],
                                 target.size[kH], target.size[kW]);
  }

  void finish(const Ops& ops) const {
    if (second_pass) ops.backend.sum(ops.context, {target, gradient, 1});
  }
};

LogGradient log_gradient_arguments(const Tensor& x, double delta, double eps) {
  const auto share = [&x](Axis axis) {
    const int64_t differences = x.numel() ? x.numel() - x.numel() / x.size[axis] : 0;
    return differences ? 1.0 / double(differences) : 0.0;
  };
  return {x, delta, eps, share(kW), share(kH)};
}

// `means` holds one for all images, or is N×1×1×1.
Ssim ssim_arguments(const Tensor& x, const Tensor& y, double data_range, const Tensor& means) {
  require_like("y", y, x);
  const int64_t count = means.size[kN];
  const bool per_image =
      count == x.size[kN] && means.size[kC] == 1 && means.size[kH] == 1 && means.size[kW] == 1;
  require_fit(per_image || means.numel() == 1, "the mean", means, x);
  if (x.size[kH] < math::kWindow || x.size[kW] < math::kWindow) {
    throw std::invalid_argument("x is " + describe(x) + ", smaller than the 11x11 window");
  }
  const double windows = double(plane_tiling(x, 1, 1, math::kWindow - 1).count());
  const double range_squared = data_range * data_range;
  return {x, y, 1e-4 * range_squared, 9e-4 * range_squared, double(count) / windows};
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
  const bool fits = x.size[kC] == math::kColours &&
                    (grid.size[kN] == x.size[kN] || grid.size[kN] == 1) && grid.size[kC] % 2 == 0 &&
                    grid.size[kC] && grid.size[kH] && grid.size[kW] && grid.size[kH] < kMostNodes &&
                    grid.size[kC] * grid.size[kW] < kMostNodes;
  require_fit(fits, "grid", grid, x);
  if (x.numel() && !(height > 0 && width > 0 && std::isfinite(top + left + height + width))) {
    throw std::invalid_argument("the frame must be finite, and larger than 0");
  }
  Tensor for_each_image = grid;
  for_each_image.size[kN] = x.size[kN];
  return {broadcast(grid, for_each_image),
          {top, height, grid.size[kH]},
          {left, width, grid.size[kW]},
          int(grid.size[kC] / 2)};
}

void Ops::power_map(Tensor x, Tensor eta, double eps, Tensor out) const {
  eta = checked_broadcast("eta", eta, x);
  require_like("out", out, x);
  if (x.numel() == 0) return;
  for (Axis axis : {kH, kC, kN}) fold_into_rows(axis, {&x, &eta, &out});
  backend.power_map(context, {x, eta, out, eps});
}

void Ops::power_map_backward(Tensor grad, Tensor x, Tensor eta, double eps, Wanted wanted_x,
                             Wanted wanted_eta) const {
  require_like("grad", grad, x);
  Tensor grad_x = gradient_of(x, wanted_x), grad_eta = gradient_of(eta, wanted_eta);
  eta = checked_broadcast("eta", eta, x);
  if (!wanted_x && !wanted_eta) return;
  if (x.numel() == 0) {
    if (grad_eta.numel()) backend.sum(context, empty_sum(grad_eta, 1));
    return;
  }

  grad_eta = broadcast(grad_eta, x);
  for (Axis axis : {kH, kC, kN}) fold_into_rows(axis, {&grad, &x, &eta, &grad_x, &grad_eta});
  const Terms terms(*this, without_repeats(grad_eta), x);
  const bool sum_channels = terms.target.size[kC] < x.size[kC];
  backend.power_map_grad(context,
                         {grad, x, eta, grad_x, terms.target, sum_channels, terms.sum_runs, eps});
  terms.finish(*this);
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
  require_like("grad", grad, x);
  Tensor grad_x = gradient_of(x, wanted_x), grad_coeffs = gradient_of(coeffs, wanted_coeffs);
  const int64_t degree = checked_degree(coeffs, x);
  if (x.numel() == 0) {
    if (grad_coeffs.numel()) backend.sum(context, empty_sum(grad_coeffs, 1));
    return;
  }

  grad_coeffs = broadcast(grad_coeffs, coeffs);
  fold_into_rows(kH, {&grad, &x, &coeffs, &grad_x, &grad_coeffs});
  grad_coeffs = without_repeats(grad_coeffs);
  grad_coeffs.size[kC] = coeffs.size[kC];  // The kernel writes every channel, whatever its stride.
  const Terms terms(*this, grad_coeffs, x);
  backend.polynomial_grad(context, {grad, x, coeffs, grad_x, terms.target, terms.sum_runs, degree});
  terms.finish(*this);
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
  const Ssim arguments = ssim_arguments(x, y, data_range, out);
  if (out.numel() == 0) return;
  if (x.numel() == 0) return backend.sum(context, mean_of_nothing(out));
  Tensor tiles = backend.ssim(context, arguments);
  tiles.size[kN] = out.size[kN];
  tiles.stride[kN] = tiles.size[kW] /= out.size[kN];
  backend.sum(context, {tiles, out, arguments.share});
}

void Ops::ssim_backward(Tensor grad, Tensor x, Tensor y, double data_range, Wanted wanted_x,
                        Wanted wanted_y) const {
  const Ssim arguments = ssim_arguments(x, y, data_range, grad);
  Tensor grad_x = gradient_of(x, wanted_x), grad_y = gradient_of(y, wanted_y);
  SsimGrad request{arguments, broadcast(grad, x), grad_x, grad_y};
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
  const int64_t per_grid = sums.size[kN] / grid.size[kN];
  for (int64_t n = 0; n < grid.size[kN]; ++n) {
    backend.sum(context, {images_of(sums, n * per_grid, per_grid), images_of(grad_grid, n, 1), 1});
  }
}

}  // namespace lowlight
