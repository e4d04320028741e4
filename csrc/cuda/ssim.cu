// A block takes one tile through all the blurs in shared memory. Backward recomputes the windows,
// and so saves nothing. Tiles are as large as 48 KiB allows.
#include "cuda/packs.cuh"
#include "math/ssim.h"

namespace lowlight::cuda {
namespace {

using math::kMargin;
using math::kMoments;

template <class T>
constexpr int kSide = 128 / sizeof(Wide<T>);

template <class T>
constexpr int whole_packs(int count) {
  return (count + kPack<T> - 1) / kPack<T> * kPack<T>;
}

// A grid of windows. The pixels start `kSkip` columns before the first one, on a whole pack.
template <class T, int kRows, int kColumns, int kSkip>
struct Windows {
  using Real = Wide<T>;
  static constexpr int kPixelRows = kRows + kMargin;
  static constexpr int kPixelColumns = whole_packs<T>(kSkip + kColumns + kMargin);

  union {
    alignas(16) Real pixels[2][kPixelRows][kPixelColumns];
    Real per_window[kMoments][kRows][kColumns];  // Free for the `use` of `visit`.
  };
  Real along_x[kMoments][kPixelRows][kColumns];

  // Calls `use(row, column, similarity)` for each window that lies in the image, and
  // `skip(row, column)` for the others. `corner` is that of the first window.
  template <class Use, class Skip>
  __device__ __forceinline__ void visit(const Ssim& op, Place corner, Use use, Skip skip) {
    const Place first{corner.n, corner.c, corner.y, corner.x - kSkip};
    load_tile<T>(op.x, first, pixels[0]);
    load_tile<T>(op.y, first, pixels[1]);
    for_each_cell<kPixelRows, kColumns>([&](int r, int c) {
      const auto pixel = [&](int map, int tap) {
        const Real x = pixels[0][r][kSkip + c + tap], y = pixels[1][r][kSkip + c + tap];
        return map ? x - y : x + y;
      };
      Real statistics[kMoments];
      math::row_statistics<Real>(pixel, statistics);
      LOWLIGHT_UNROLL
      for (int map = 0; map < kMoments; ++map) along_x[map][r][c] = statistics[map];
    });
    for_each_cell<kRows, kColumns>([&](int r, int c) {
      const int64_t y = corner.y + r, x = corner.x + c;
      if (y < 0 || x < 0 || y + kMargin >= op.x.size[kH] || x + kMargin >= op.x.size[kW]) {
        return skip(r, c);
      }
      const auto row = [&](int map, int tap) { return along_x[map][r + tap][c]; };
      use(r, c, math::Similarity<Real, Real>(row, Real(op.c1), Real(op.c2)));
    });
  }
};

template <class T>
LOWLIGHT_KERNEL ssim_kernel(const Ssim op, const Tiling tiles, const Tensor sums) {
  using Real = Wide<T>;
  __shared__ Windows<T, kSide<T>, kSide<T>, 0> windows;
  for_each_item(tiles.count(), [&](int64_t index) {
    const Tile tile = tiles[index];
    Real total = 0;
    windows.visit(
        op, {tile.n, tile.c, tile.y, tile.x},
        [&](int, int, const math::Similarity<Real, Real>& window) { total += window.value(); },
        [](int, int) {});
    total = block_sum(total);
    if (threadIdx.x == 0) *sums.at<Real>(0, 0, 0, index) = total;
  });
}

template <class T>
constexpr int kSkipBeforeMargin = whole_packs<T>(kMargin) - kMargin;

// `kMaps` is 4 if both gradients are wanted, and 3 for that of x alone.
template <class T, int kMaps>
LOWLIGHT_KERNEL ssim_grad_kernel(const SsimGrad op, const Tiling tiles) {
  using Real = Wide<T>;
  constexpr int kRows = kSide<T> / 2, kColumns = kSide<T>;
  __shared__ Windows<T, kRows + kMargin, kColumns + kMargin, kSkipBeforeMargin<T>> windows;
  __shared__ Real own[kRows][kColumns], other[kRows][kColumns];
  auto& slopes = windows.per_window;
  auto& slopes_along_x = windows.along_x;

  for_each_item(tiles.count(), [&](int64_t index) {
    const Tile tile = tiles[index];
    const Place corner{tile.n, tile.c, tile.y, tile.x};
    const auto keep = [&](int r, int c, const Real(&slope)[kMoments]) {
      LOWLIGHT_UNROLL
      for (int map = 0; map < kMaps; ++map) slopes[map][r][c] = slope[map];
    };
    windows.visit(
        op, {tile.n, tile.c, tile.y - kMargin, tile.x - kMargin},
        [&](int r, int c, const math::Similarity<Real, Real>& window) {
          Real slope[kMoments];
          window.slopes(slope);
          keep(r, c, slope);
        },
        [&](int r, int c) { keep(r, c, {}); });
    for_each_cell<kRows + kMargin, kColumns>([&](int r, int c) {
      LOWLIGHT_UNROLL
      for (int map = 0; map < kMaps; ++map) {
        slopes_along_x[map][r][c] =
            math::blur<Real>([&](int tap) { return slopes[map][r][c + tap]; });
      }
    });
    load_tile<T>(op.x, corner, own);
    load_tile<T>(op.y, corner, other);
    const Real scale = Real(*op.grad.at<T>(tile.n, 0, 0, 0)) * Real(op.share);
    for_each_cell<kRows, kColumns>([&](int r, int c) {
      const auto blurred = [&](int map) {
        return math::blur<Real>([&](int tap) { return slopes_along_x[map][r + tap][c]; });
      };
      const Real x = own[r][c], y = other[r][c];
      const Real squares = blurred(math::kSquares), product = blurred(math::kProduct);
      own[r][c] = math::ssim_pixel_gradient(x, y, blurred(math::kMeanX), squares, product, scale);
      if constexpr (kMaps == kMoments) {
        other[r][c] =
            math::ssim_pixel_gradient(y, x, blurred(math::kMeanY), squares, product, scale);
      }
    });
    store_tile<T>(op.grad_x, corner, own);
    if constexpr (kMaps == kMoments) store_tile<T>(op.grad_y, corner, other);
  });
}

}  // namespace

Tensor ssim(const Context& context, const Ssim& op) {
  return with_stored_type(op.x.dtype, [&](auto stored) {
    using T = decltype(stored);
    const Tiling tiles = plane_tiling(op.x, kSide<T>, kSide<T>, kMargin);
    const Tensor sums = context.scratch(wide_dtype(op.x.dtype), 1, 1, 1, tiles.count());
    launch(context, ssim_kernel<T>, tiles.count(), op, tiles, sums);
    return sums;
  });
}

void ssim_grad(const Context& context, const SsimGrad& op) {
  with_stored_type(op.x.dtype, [&](auto stored) {
    using T = decltype(stored);
    const Tiling tiles = plane_tiling(op.x, kSide<T> / 2, kSide<T>, 0);
    const auto kernel =
        op.grad_y ? ssim_grad_kernel<T, kMoments> : ssim_grad_kernel<T, kMoments - 1>;
    launch(context, kernel, tiles.count(), op, tiles);
  });
}

}  // namespace lowlight::cuda
