// A thread takes `kGroup` channels at a time: all three of a colour image, or else one.
#include "cuda/packs.cuh"
#include "math/power_map.h"

namespace lowlight::cuda {
namespace {

template <class T>
using Power = math::Power<Scalar<Wide<T>>>;

template <class T, int kGroup>
LOWLIGHT_KERNEL power_map_kernel(const PowerMap op, const Tiling runs) {
  const Wide<T> eps = Wide<T>(op.eps);
  for_each_item(runs.count(), [&](int64_t index) {
    Place at = thread_place<T>(runs[index]);
    if (at.x >= op.x.size[kW]) return;
    for (; at.c < op.x.size[kC]; at.c += kGroup) {
      Pack<T> x[kGroup], eta[kGroup];
      load_packs<T>(op.x, at, x);
      load_packs<T>(op.eta, at, eta);
      LOWLIGHT_UNROLL
      for (int c = 0; c < kGroup; ++c) {
        LOWLIGHT_UNROLL
        for (int i = 0; i < kPack<T>; ++i) {
          x[c].lane[i] = Power<T>(x[c].lane[i], eta[c].lane[i], eps).value();
        }
      }
      store_packs<T>(op.out, at, x);
    }
  });
}

// Threads past the end of the row stay for the block's sums, to which they add 0.
template <class T, int kGroup>
LOWLIGHT_KERNEL power_map_grad_kernel(const PowerMapGrad op, const Tiling runs) {
  const Wide<T> eps = Wide<T>(op.eps);
  for_each_item(runs.count(), [&](int64_t index) {
    Place at = thread_place<T>(runs[index]);
    Pack<T> over_channels[1] = {};
    for (; at.c < op.x.size[kC]; at.c += kGroup) {
      Pack<T> grad[kGroup], x[kGroup], eta[kGroup];
      load_packs<T>(op.grad, at, grad);
      load_packs<T>(op.x, at, x);
      load_packs<T>(op.eta, at, eta);
      LOWLIGHT_UNROLL
      for (int c = 0; c < kGroup; ++c) {
        LOWLIGHT_UNROLL
        for (int i = 0; i < kPack<T>; ++i) {  // Each input makes way for its gradient.
          const Power<T> power(x[c].lane[i], eta[c].lane[i], eps);
          if (op.grad_x) x[c].lane[i] = power.grad_x(grad[c].lane[i]);
          if (op.grad_eta) eta[c].lane[i] = power.grad_eta(grad[c].lane[i]);
        }
        over_channels[0] = over_channels[0] + eta[c];
      }
      if (op.grad_x) store_packs<T>(op.grad_x, at, x);
      if (op.grad_eta && !op.sum_channels) write_terms<T>(op, op.grad_eta, at, eta);
    }
    if (op.grad_eta && op.sum_channels) {
      write_terms<T>(op, op.grad_eta, at.channel(0), over_channels);
    }
  });
}

}  // namespace

void power_map(const Context& context, const PowerMap& op) {
  with_stored_type(op.x.dtype, [&](auto stored) {
    using T = decltype(stored);
    const Tiling runs = pixel_tiling(op.x, 1, kRun<T>);
    const auto kernel = op.x.size[kC] == 3 ? power_map_kernel<T, 3> : power_map_kernel<T, 1>;
    launch(context, kernel, runs.count(), op, runs);
  });
}

void power_map_grad(const Context& context, const PowerMapGrad& op) {
  with_stored_type(op.x.dtype, [&](auto stored) {
    using T = decltype(stored);
    const Tiling runs = pixel_tiling(op.x, 1, kRun<T>);
    const auto kernel =
        op.x.size[kC] == 3 ? power_map_grad_kernel<T, 3> : power_map_grad_kernel<T, 1>;
    launch(context, kernel, runs.count(), op, runs);
  });
}

}  // namespace lowlight::cuda
