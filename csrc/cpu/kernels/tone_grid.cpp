#include "cpu/kernels/slicer.h"

namespace lowlight::cpu::LOWLIGHT_ISA {
namespace {

using math::kColours;

template <class Real>
struct Forward {
  using S = Simd<Real>;
  const ToneGrid& op;
  Slicer<Real> slicer{op.slicing};
  Rows<Real> buffers{kColours, kRun};

  void operator()(const Tile& tile) {
    Real* const colours[] = {buffers[0], buffers[1], buffers[2]};
    for (int c = 0; c < kColours; ++c) {
      const Real* x = Run<Real>(tile, c).read(op.x, colours[c]);
      for (int i = 0; i < tile.columns; i += S::kLanes) {
        S::store(colours[c] + i, math::to_light<S>(S::load(x + i)));
      }
    }
    slicer.start(tile.n, tile.y, tile.x, tile.columns);
    slicer.tone(colours, tile.columns);
    for (int c = 0; c < kColours; ++c) Run<Real>(tile, c).commit(op.out, colours[c]);
  }
};

template <class Real>
struct Backward {
  using S = Simd<Real>;
  using V = typename S::Value;
  const ToneGridGrad& op;
  Slicer<Real> slicer{op.slicing};
  Rows<Real> pixels{kColours, kRun}, grads{kColours, kRun}, terms{kTerms, kRun}, slopes{2, kRun};

  void operator()(const Tile& tile) {
    const int count = tile.columns;
    for (int c = 0; c < kColours; ++c) {
      gather(op.x, {tile.n, c, tile.y, tile.x}, count, pixels[c]);
      gather(op.grad, {tile.n, c, tile.y, tile.x}, count, grads[c]);
    }
    for (int i = 0; i < count; i += S::kLanes) {
      V light[kColours];
      for (int c = 0; c < kColours; ++c) light[c] = math::to_light<S>(S::load(pixels[c] + i));
      S::store(terms[kGuideTerm] + i, math::guide<S>(light));
    }
    // The tones make way for their gradients.
    Real *gain = terms[kGainTerm], *saturation = terms[kSaturationTerm];
    slicer.start(tile.n, tile.y, tile.x, count);
    slicer.template slice<true>(terms[kGuideTerm], count, {gain, saturation},
                                {slopes[0], slopes[1]});
    for (int i = 0; i < count; i += S::kLanes) {
      const V x[] = {S::load(pixels[0] + i), S::load(pixels[1] + i), S::load(pixels[2] + i)};
      V grad[] = {S::load(grads[0] + i), S::load(grads[1] + i), S::load(grads[2] + i)};
      const auto of_tones =
          math::tone_grad<S>(x, grad, {S::load(gain + i), S::load(saturation + i)},
                             {S::load(slopes[0] + i), S::load(slopes[1] + i)});
      S::store(gain + i, of_tones.gain);
      S::store(saturation + i, of_tones.saturation);
      for (int c = 0; c < kColours; ++c) S::store(grads[c] + i, grad[c]);
    }
    for (int c = 0; c < kColours && op.grad_x; ++c) Run<Real>(tile, c).commit(op.grad_x, grads[c]);
    for (int c = 0; c < kTerms && op.terms; ++c) Run<Real>(tile, c).commit(op.terms, terms[c]);
  }
};

}  // namespace

void tone_grid(const Context&, const ToneGrid& op) {
  for_each_tile<Forward>(op, pixel_tiling(op.x, 1, kRun));
}

void tone_grid_grad(const Context&, const ToneGridGrad& op) {
  for_each_tile<Backward>(op, pixel_tiling(op.x, 1, kRun));
  if (!op.sums) return;
  const int64_t nodes = op.sums.numel() / op.sums.size[kC];
  parallel_for(nodes, 4 * op.x.numel() / nodes + 1, [&](int64_t begin, int64_t end) {
    with_wide_type(op.x.dtype, [&](auto real) {
      for (int64_t index = begin; index < end; ++index) {
        sum_terms<decltype(real)>(op.slicing, op.terms, op.sums, index);
      }
    });
  });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
