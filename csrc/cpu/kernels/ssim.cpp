// Streams down a tile. Each row is blurred along X as it arrives, into a ring of the last eleven
// from which the blur along Y reads. Backward recomputes the windows, and so saves nothing.
#include "math/ssim.h"

#include "cpu/kernels/rows.h"

namespace lowlight::cpu::LOWLIGHT_ISA {
namespace {

using math::kMargin;
using math::kMoments;
using math::kWindow;

constexpr int kTileRows = 256, kTileColumns = 256;
constexpr int kBufferColumns = kTileColumns + 2 * kMargin;

// The last eleven rows of four maps. The maps of a vector of columns lie side by side.
template <class Real>
class Ring {
  using S = Simd<Real>;

 public:
  Ring() {
    for (int row = 0; row < kWindow; ++row) order_[row] = rows_[row];
  }

  // Makes the oldest row the newest.
  void advance() { std::rotate(order_, order_ + 1, order_ + kWindow); }

  LOWLIGHT_INLINE void put(int map, int i, typename S::Value value) const {
    S::store(order_[kMargin] + offset(map, i), value);
  }

  LOWLIGHT_INLINE auto get(int row, int map, int i) const {
    return S::load(order_[row] + offset(map, i));
  }

  LOWLIGHT_INLINE auto blurred(int map, int i) const {
    return math::blur<Real>([&](int tap) { return get(tap, map, i); });
  }

 private:
  static LOWLIGHT_INLINE int offset(int map, int i) { return i * kMoments + map * S::kLanes; }

  Rows<Real> rows_{kWindow, kMoments * S::round_up(kBufferColumns)};
  Real* order_[kWindow];
};

// Yields, row after row, the windows whose top left corners are `count` columns from `corner` on.
template <class Real>
class Windows {
  using S = Simd<Real>;

 public:
  explicit Windows(const Ssim& op) : op_(op) {}

  void start(Place corner, int count) {
    next_ = corner;
    count_ = count;
    for (int row = 0; row < kMargin; ++row) take_row();
  }

  template <class Use>
  LOWLIGHT_INLINE void next_row(Use use) {
    take_row();
    const Real c1 = Real(op_.c1), c2 = Real(op_.c2);
    for (int i = 0; i < count_; i += S::kLanes) {
      const auto row = [&](int map, int tap) { return ring_.get(tap, map, i); };
      use(i, math::Similarity<Real, typename S::Value>(row, c1, c2));
    }
  }

 private:
  void take_row() {
    Real *x = pixels_[0], *y = pixels_[1];
    gather(op_.x, next_, count_ + kMargin, x);
    gather(op_.y, next_, count_ + kMargin, y);
    for (int i = 0, end = count_ + kMargin; i < end; i += S::kLanes) {
      // What overhangs the row would otherwise double with every second one.
      const auto first = S::first(end - i, S::load(x + i));
      const auto second = S::first(end - i, S::load(y + i));
      S::store(x + i, first + second);
      S::store(y + i, first - second);
    }
    ++next_.y;
    ring_.advance();
    for (int i = 0; i < count_; i += S::kLanes) {
      typename S::Value statistics[kMoments];
      math::row_statistics<Real>([&](int map, int tap) { return S::load((map ? y : x) + i + tap); },
                                 statistics);
      LOWLIGHT_UNROLL
      for (int map = 0; map < kMoments; ++map) ring_.put(map, i, statistics[map]);
    }
  }

  const Ssim& op_;
  Place next_{};
  int count_ = 0;
  Rows<Real> pixels_{2, kBufferColumns};
  Ring<Real> ring_;
};

template <class Real>
struct Forward {
  using S = Simd<Real>;
  const Ssim& op;
  Windows<Real> windows{op};

  double operator()(const Tile& tile) {
    double total = 0;
    windows.start({tile.n, tile.c, tile.y, tile.x}, tile.columns);
    for (int row = 0; row < tile.rows; ++row) {
      typename S::Value sums{};
      windows.next_row([&](int i, const auto& similarity) {
        sums += S::first(tile.columns - i, similarity.value());
      });
      total += double(S::total(sums));
    }
    return total;
  }
};

template <class Real>
struct Backward {
  using S = Simd<Real>;
  using V = typename S::Value;
  const SsimGrad& op;
  Windows<Real> windows{op};
  Rows<Real> slopes{kMoments, kBufferColumns}, buffers{4, kTileColumns};
  Ring<Real> ring{};

  void operator()(const Tile& tile) {
    op.grad_y ? compute<kMoments>(tile) : compute<kMoments - 1>(tile);
  }

  // Column 0 of `slopes` is the window that starts `kMargin` left of the tile. Windows that would
  // leave the image count as 0.
  template <int kMaps>
  void compute(const Tile& tile) {
    const int skipped = int(std::max<int64_t>(kMargin - tile.x, 0));
    const int64_t left = tile.x - kMargin + skipped;
    const int count = int(std::min(tile.x + tile.columns, op.x.size[kW] - kMargin) - left);
    windows.start({tile.n, tile.c, std::max<int64_t>(tile.y - kMargin, 0), left}, count);
    clear_slopes();
    for (int64_t y = tile.y - kMargin; y < tile.y + tile.rows; ++y) {
      if (y == op.x.size[kH] - kMargin) clear_slopes();
      if (y >= 0 && y < op.x.size[kH] - kMargin) {
        windows.next_row([&](int i, const auto& similarity) {
          V slope[kMoments];
          similarity.slopes(slope);
          LOWLIGHT_UNROLL
          for (int map = 0; map < kMaps; ++map) {
            S::store(slopes[map] + skipped + i, S::first(count - i, slope[map]));
          }
        });
      }
      ring.advance();
      for (int map = 0; map < kMaps; ++map) {
        const Real* slope = slopes[map];
        for (int i = 0; i < tile.columns; i += S::kLanes) {
          ring.put(map, i, math::blur<Real>([&](int tap) { return S::load(slope + i + tap); }));
        }
      }
      if (y >= tile.y) write_row<kMaps == kMoments>({tile.n, tile.c, y, tile.x, 1, tile.columns});
    }
  }

  void clear_slopes() { std::fill(slopes[0], slopes[kMoments], Real(0)); }

  template <bool kGradY>
  void write_row(const Tile& line) const {
    const Run<Real> run(line, line.c);
    const Real scale = scalar_value<Real>(op.grad, {line.n, 0, 0, 0}) * Real(op.share);
    const Real *row_x = run.read(op.x, buffers[0]), *row_y = run.read(op.y, buffers[1]);
    Real* grad_x = run.destination(op.grad_x, buffers[2]);
    Real* grad_y = kGradY ? run.destination(op.grad_y, buffers[3]) : nullptr;
    for (int i = 0; i < run.count; i += S::kLanes) {
      const V x = S::load(row_x + i), y = S::load(row_y + i);
      const V squares = ring.blurred(math::kSquares, i), product = ring.blurred(math::kProduct, i);
      const V mean_x = ring.blurred(math::kMeanX, i);
      S::store(grad_x + i, math::ssim_pixel_gradient(x, y, mean_x, squares, product, scale));
      if constexpr (kGradY) {
        const V mean_y = ring.blurred(math::kMeanY, i);
        S::store(grad_y + i, math::ssim_pixel_gradient(y, x, mean_y, squares, product, scale));
      }
    }
    run.commit(op.grad_x, grad_x);
    if (kGradY) run.commit(op.grad_y, grad_y);
  }
};

}  // namespace

Tensor ssim(const Context& context, const Ssim& op) {
  return sum_each_tile<Forward>(context, op, plane_tiling(op.x, kTileRows, kTileColumns, kMargin));
}

void ssim_grad(const Context&, const SsimGrad& op) {
  for_each_tile<Backward>(op, plane_tiling(op.x, kTileRows, kTileColumns, 0));
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
