#include "math/polynomial.h"

#include <array>
#include <vector>

#include "cpu/kernels/rows.h"

namespace lowlight::cpu::LOWLIGHT_ISA {
namespace {

// Calls `function` with room for a pointer per coefficient. For the tuned degree that is an
// array, whose size the compiler knows.
template <class Pointer, class Function>
void with_pointers(std::vector<Pointer>& general, Function function) {
  if (general.size() != math::kTunedDegree) return function(general);
  std::array<Pointer, math::kTunedDegree> tuned;
  function(tuned);
}

template <class Real, class Op>
struct Kernel {
  using S = Simd<Real>;
  const Op& op;
  Rows<Real> buffers{3 + op.degree, int(std::min<int64_t>(kRun, op.x.size[kW]))};
  std::vector<const Real*> sources = std::vector<const Real*>(size_t(op.degree));

  explicit Kernel(const Op& arguments) : op(arguments) {}

  Run<Real> coefficient_run(const Tile& tile, int64_t c, int64_t k) const {
    return Run<Real>(tile, k * op.x.size[kC] + c);
  }

  // Writes `formula(i, degree, coefficient)` for each vector of channel `c` to `target`.
  template <class Formula>
  void evaluate(const Tile& tile, int64_t c, const Tensor& target, Formula formula) {
    const Run<Real> run(tile, c);
    Real* out = run.destination(target, buffers[2]);
    with_pointers(sources, [&](auto& rows) {
      const size_t degree = rows.size();
      for (size_t k = 0; k < degree; ++k) {
        rows[k] = coefficient_run(tile, c, k).read(op.coeffs, buffers[3 + k]);
      }
      for (int i = 0; i < run.count; i += S::kLanes) {
        S::store(out + i, formula(i, degree, [&](size_t k) { return S::load(rows[k] + i); }));
      }
    });
    run.commit(target, out);
  }
};

template <class Real>
struct Forward : Kernel<Real, Polynomial> {
  using S = Simd<Real>;
  using Kernel<Real, Polynomial>::Kernel;

  void operator()(const Tile& tile) {
    const Polynomial& args = this->op;
    for (int64_t c = 0; c < args.x.size[kC]; ++c) {
      const Real* x = Run<Real>(tile, c).read(args.x, this->buffers[0]);
      this->evaluate(tile, c, args.out, [x](int i, size_t degree, auto coefficient) {
        return math::polynomial(S::load(x + i), degree, coefficient);
      });
    }
  }
};

template <class Real>
struct Backward : Kernel<Real, PolynomialGrad> {
  using S = Simd<Real>;
  using Kernel<Real, PolynomialGrad>::Kernel;
  std::vector<Real*> targets = std::vector<Real*>(size_t(this->op.degree));

  void operator()(const Tile& tile) {
    const PolynomialGrad& args = this->op;
    for (int64_t c = 0; c < args.x.size[kC]; ++c) {
      const Run<Real> run(tile, c);
      const Real* x = run.read(args.x, this->buffers[0]);
      const Real* grad = run.read(args.grad, this->buffers[1]);
      if (args.grad_x) {
        this->evaluate(tile, c, args.grad_x, [x, grad](int i, size_t degree, auto coefficient) {
          return math::polynomial_grad_x<Real>(S::load(grad + i), S::load(x + i), degree,
                                               coefficient);
        });
      }
      if (args.grad_coeffs) write_grad_coefficients(tile, c, grad, x);
    }
  }

  void write_grad_coefficients(const Tile& tile, int64_t c, const Real* grad, const Real* x) {
    const Tensor& target = this->op.grad_coeffs;
    const bool sum_runs = this->op.sum_runs;
    with_pointers(targets, [&](auto& rows) {
      const size_t degree = rows.size();
      for (size_t k = 0; k < degree; ++k) {
        Real* buffer = this->buffers[3 + k];
        rows[k] = sum_runs ? buffer : this->coefficient_run(tile, c, k).destination(target, buffer);
      }
      for (int i = 0; i < tile.columns; i += S::kLanes) {
        math::polynomial_grad_coefficients(
            S::load(grad + i), S::load(x + i), degree,
            [&](size_t k, auto gradient) { S::store(rows[k] + i, gradient); });
      }
      for (size_t k = 0; k < degree; ++k) {
        write_terms<Real>(rows[k], this->coefficient_run(tile, c, k), target, sum_runs);
      }
    });
  }
};

}  // namespace

void polynomial(const Context&, const Polynomial& op) {
  for_each_tile<Forward>(op, pixel_tiling(op.x, 1, kRun));
}

void polynomial_grad(const Context&, const PolynomialGrad& op) {
  for_each_tile<Backward>(op, pixel_tiling(op.x, 1, kRun));
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
