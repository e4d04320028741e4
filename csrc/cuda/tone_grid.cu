// A thread takes one pack of each colour. The grid is small, and is read through the caches.
#include "cuda/packs.cuh"
#include "math/tone_grid.h"

namespace lowlight::cuda {
namespace {

using math::kColours;

template <class Real>
struct Sliced {
  math::Tones<Real> tones, slopes;
};

template <class T>
__device__ __forceinline__ Sliced<Wide<T>> slice(const Slicing& slicing, int64_t n,
                                                 const Between<double>& row, int64_t x,
                                                 Wide<T> guide) {
  using Real = Wide<T>;
  const Between<double> column = slicing.columns[x];
  const Real intervals = Real(slicing.depth - 1);
  const Between<Real> bin(guide * intervals, slicing.depth);
  const auto mix = [](Real from, Real to, double share) {
    return from + (to - from) * Real(share);
  };
  const auto in_plane = [&](int channel) {
    const auto node = [&](int y, int at) { return Real(*slicing.grid.at<T>(n, channel, y, at)); };
    const auto down = [&](int at) {
      return mix(node(row.first, at), node(row.second, at), row.share);
    };
    return mix(down(column.first), down(column.second), column.share);
  };
  const Real gain = in_plane(bin.first), gain_step = in_plane(bin.second) - gain;
  const Real saturation = in_plane(slicing.depth + bin.first);
  const Real saturation_step = in_plane(slicing.depth + bin.second) - saturation;
  return {{gain + gain_step * bin.share, saturation + saturation_step * bin.share},
          {gain_step * intervals, saturation_step * intervals}};
}

template <class T>
LOWLIGHT_KERNEL tone_grid_kernel(const ToneGrid op, const Tiling runs) {
  using M = Scalar<Wide<T>>;
  for_each_item(runs.count(), [&](int64_t index) {
    const Place at = thread_place<T>(runs[index]);
    if (at.x >= op.x.size[kW]) return;
    const Between<double> row = op.slicing.rows[at.y];
    Pack<T> x[kColours];
    load_packs<T>(op.x, at, x);
    LOWLIGHT_UNROLL
    for (int i = 0; i < kPack<T>; ++i) {
      Wide<T> pixel[kColours];
      LOWLIGHT_UNROLL
      for (int c = 0; c < kColours; ++c) pixel[c] = math::to_light<M>(x[c].lane[i]);
      math::tone<M>(pixel, slice<T>(op.slicing, at.n, row, at.x + i, math::guide<M>(pixel)).tones);
      LOWLIGHT_UNROLL
      for (int c = 0; c < kColours; ++c) x[c].lane[i] = pixel[c];
    }
    store_packs<T>(op.out, at, x);
  });
}

// One pixel a thread, as a pack of them would not fit in the registers.
template <class T>
LOWLIGHT_KERNEL tone_grid_grad_kernel(const ToneGridGrad op, const Tiling runs) {
  using Real = Wide<T>;
  using M = Scalar<Real>;
  for_each_item(runs.count(), [&](int64_t index) {
    const Tile run = runs[index];
    const int64_t n = run.n, y = run.y, at = run.x + threadIdx.x;
    if (at >= op.x.size[kW]) return;
    Real x[kColours], light[kColours], grad[kColours];
    LOWLIGHT_UNROLL
    for (int c = 0; c < kColours; ++c) {
      x[c] = Real(*op.x.at<T>(n, c, y, at));
      light[c] = math::to_light<M>(x[c]);
      grad[c] = Real(*op.grad.at<T>(n, c, y, at));
    }
    const Real guide = math::guide<M>(light);
    const Sliced<Real> sliced = slice<T>(op.slicing, n, op.slicing.rows[y], at, guide);
    const math::Tones<Real> of_tones = math::tone_grad<M>(x, grad, sliced.tones, sliced.slopes);
    if (op.grad_x) {
      LOWLIGHT_UNROLL
      for (int c = 0; c < kColours; ++c) *op.grad_x.at<T>(n, c, y, at) = T(grad[c]);
    }
    if (!op.terms) return;
    *op.terms.at<Real>(n, kGainTerm, y, at) = of_tones.gain;
    *op.terms.at<Real>(n, kSaturationTerm, y, at) = of_tones.saturation;
    *op.terms.at<Real>(n, kGuideTerm, y, at) = guide;
  });
}

template <class T>
LOWLIGHT_KERNEL sum_terms_kernel(const ToneGridGrad op, const int64_t nodes) {
  for_each_item(ceil_div(nodes, kThreads), [&](int64_t block) {
    const int64_t index = block * kThreads + threadIdx.x;
    if (index < nodes) sum_terms<Wide<T>>(op.slicing, op.terms, op.sums, index);
  });
}

}  // namespace

void tone_grid(const Context& context, const ToneGrid& op) {
  with_stored_type(op.x.dtype, [&](auto stored) {
    using T = decltype(stored);
    const Tiling runs = pixel_tiling(op.x, 1, kRun<T>);
    launch(context, tone_grid_kernel<T>, runs.count(), op, runs);
  });
}

void tone_grid_grad(const Context& context, const ToneGridGrad& op) {
  with_stored_type(op.x.dtype, [&](auto stored) {
    using T = decltype(stored);
    const Tiling runs = pixel_tiling(op.x, 1, kThreads);
    launch(context, tone_grid_grad_kernel<T>, runs.count(), op, runs);
    if (!op.sums) return;
    const int64_t nodes = op.sums.numel() / op.sums.size[kC];
    launch(context, sum_terms_kernel<T>, ceil_div(nodes, kThreads), op, nodes);
  });
}

}  // namespace lowlight::cuda
