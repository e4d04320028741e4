// Moves runs of a row between tensors, of any dtype and stride, and dense buffers in the wide
// type. The kernels see only the latter, so each is compiled for float and double alone.
#pragma once

#include <algorithm>
#include <memory>

#include "core/backend.h"
#include "cpu/kernels/simd.h"
#include "cpu/parallel.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "core/kernels.inc"

// Short enough for all the buffers of a pointwise kernel to stay in the first-level cache.
constexpr int kRun = 1024;

struct Place {
  int64_t n, c, y, x;
};

template <class Real>
void gather(const Tensor& source, Place place, int count, Real* target);

template <class Real>
void scatter(const Real* source, int count, const Tensor& target, Place place);

template <class Real>
Real scalar_value(const Tensor& tensor, Place place = {}) {
  Real value;
  gather(tensor, place, 1, &value);
  return value;
}

// Zeroed, aligned rows for one thread, with room for a vector that overhangs the last column.
template <class Real>
class Rows {
 public:
  Rows(int64_t rows, int columns)
      : pitch_(Simd<Real>::round_up(columns) + Simd<Real>::kLanes),
        memory_(new Block[size_t(rows) * size_t(pitch_ / Simd<Real>::kLanes)]()) {}

  Real* operator[](int64_t row) const {
    return reinterpret_cast<Real*>(memory_.get()) + row * pitch_;
  }

 private:
  struct alignas(kVectorBytes) Block {
    Real lanes[Simd<Real>::kLanes];
  };
  int pitch_;
  std::unique_ptr<Block[]> memory_;
};

// One run of one channel. Whole vectors in the wide type are used where they lie.
template <class Real>
struct Run {
  Place place;
  int count;

  Run(const Tile& tile, int64_t channel)
      : place{tile.n, channel, tile.y, tile.x}, count(tile.columns) {}

  const Real* read(const Tensor& source, Real* buffer) const {
    if (Real* direct = in_place(source)) return direct;
    gather(source, place, count, buffer);
    return buffer;
  }

  // Where to put the values that `commit` then takes.
  Real* destination(const Tensor& target, Real* buffer) const {
    Real* direct = in_place(target);
    return direct ? direct : buffer;
  }

  void commit(const Tensor& target, const Real* values) const {
    if (values != in_place(target)) scatter(values, count, target, place);
  }

 private:
  Real* in_place(const Tensor& tensor) const {
    const bool usable = tensor.dtype == kWideDType<Real> && tensor.stride[kW] == 1 &&
                        count % Simd<Real>::kLanes == 0;
    return usable ? tensor.at<Real>(place.n, place.c, place.y, place.x) : nullptr;
  }
};

// Writes a run of a parameter's gradient, or if `sum_runs` its sum.
template <class Real>
void write_terms(const Real* values, const Run<Real>& run, const Tensor& terms, bool sum_runs) {
  using S = Simd<Real>;
  if (!sum_runs) return run.commit(terms, values);
  typename S::Value sums{};
  for (int i = 0; i < run.count; i += S::kLanes) {
    sums += S::first(run.count - i, S::load(values + i));
  }
  const Real total = S::total(sums);
  scatter(&total, 1, terms, {run.place.n, run.place.c, run.place.y, run.place.x / kRun});
}

// Gives each thread a Kernel<Real>{op} and calls it with each of that thread's tiles. A kernel
// that returns a partial sum needs `sums`, with a place for every tile.
template <template <class> class Kernel, class Op>
void for_each_tile(const Op& op, const Tiling& tiling, double* sums = nullptr) {
  const int64_t count = tiling.count();
  parallel_for(count, op.x.numel() / count, [&](int64_t begin, int64_t end) {
    with_wide_type(op.x.dtype, [&](auto real) {
      Kernel<decltype(real)> kernel{op};
      for (int64_t index = begin; index < end; ++index) {
        if constexpr (std::is_void_v<decltype(kernel(Tile{}))>) {
          kernel(tiling[index]);
        } else {
          sums[index] = kernel(tiling[index]);
        }
      }
    });
  });
}

template <template <class> class Kernel, class Op>
Tensor sum_each_tile(const Context& context, const Op& op, const Tiling& tiling) {
  const Tensor sums = context.scratch(DType::kFloat64, 1, 1, 1, tiling.count());
  for_each_tile<Kernel>(op, tiling, static_cast<double*>(sums.data));
  return sums;
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
