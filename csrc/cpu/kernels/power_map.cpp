#include "math/power_map.h"

#include "cpu/kernels/rows.h"

namespace lowlight::cpu::LOWLIGHT_ISA {
namespace {

template <class Real>
const Real* logarithms(const Real* x, int count, Real eps, Real* out) {
  using S = Simd<Real>;
  for (int i = 0; i < count; i += S::kLanes) {
    S::store(out + i, math::Power<S>::logarithm(S::load(x + i), S::all(eps)));
  }
  return out;
}

template <class Real>
struct Forward {
  using S = Simd<Real>;
  const PowerMap& op;
  Rows<Real> buffers{4, kRun};

  void operator()(const Tile& tile) {
    const auto eps = S::all(Real(op.eps));
    for (int64_t c = 0; c < op.x.size[kC]; ++c) {
      const Run<Real> run(tile, c);
      const Real* x = run.read(op.x, buffers[0]);
      const Real* eta = run.read(op.eta, buffers[1]);
      Real* out = run.destination(op.out, buffers[2]);
      const Real* logs = logarithms(x, run.count, Real(op.eps), buffers[3]);
      for (int i = 0; i < run.count; i += S::kLanes) {
        const math::Power<S> power(S::load(x + i), S::load(eta + i), eps, S::load(logs + i));
        S::store(out + i, power.value());
      }
      run.commit(op.out, out);
    }
  }
};

template <class Real>
struct Backward {
  using S = Simd<Real>;
  const PowerMapGrad& op;
  Rows<Real> buffers{6, kRun};

  void operator()(const Tile& tile) {
    if (!op.grad_eta) return compute<true, false>(tile);
    op.grad_x ? compute<true, true>(tile) : compute<false, true>(tile);
  }

  template <bool kGradX, bool kGradEta>
  void compute(const Tile& tile) {
    const auto eps = S::all(Real(op.eps));
    const int64_t channels = op.x.size[kC];
    Real* grad_eta = buffers[4];
    for (int64_t c = 0; c < channels; ++c) {
      const Run<Real> run(tile, c);
      const Real* grad = run.read(op.grad, buffers[0]);
      const Real* x = run.read(op.x, buffers[1]);
      const Real* eta = run.read(op.eta, buffers[2]);
      Real* grad_x = kGradX ? run.destination(op.grad_x, buffers[3]) : nullptr;
      const bool add = op.sum_channels && c > 0;
      const Real* logs = logarithms(x, run.count, Real(op.eps), buffers[5]);
      for (int i = 0; i < run.count; i += S::kLanes) {
        const math::Power<S> power(S::load(x + i), S::load(eta + i), eps, S::load(logs + i));
        const auto incoming = S::load(grad + i);
        if constexpr (kGradX) S::store(grad_x + i, power.grad_x(incoming));
        if constexpr (kGradEta) {
          const auto term = power.grad_eta(incoming);
          S::store(grad_eta + i, add ? S::load(grad_eta + i) + term : term);
        }
      }
      if (kGradX) run.commit(op.grad_x, grad_x);
      if (kGradEta && !op.sum_channels) write_grad_eta(tile, c, grad_eta);
    }
    if (kGradEta && op.sum_channels) write_grad_eta(tile, 0, grad_eta);
  }

  void write_grad_eta(const Tile& tile, int64_t c, const Real* values) const {
    write_terms(values, Run<Real>(tile, c), op.grad_eta, op.sum_runs);
  }
};

}  // namespace

void power_map(const Context&, const PowerMap& op) {
  for_each_tile<Forward>(op, pixel_tiling(op.x, 1, kRun));
}

void power_map_grad(const Context&, const PowerMapGrad& op) {
  for_each_tile<Backward>(op, pixel_tiling(op.x, 1, kRun));
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
