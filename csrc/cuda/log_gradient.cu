// A block holds a tile and its rim in shared memory, one channel at a time. Cell (r, c) is the
// pixel at (tile.y + r - 1, tile.x + c - 1), and owns the edges to its right and below it.
#include "cuda/packs.cuh"
#include "math/log_gradient.h"

namespace lowlight::cuda {
namespace {

constexpr int kColumns = 64, kCellColumns = kColumns + 2;

template <class T>
constexpr int kRows = 64 / sizeof(Wide<T>);

template <class T>
struct Cells {
  using Real = Wide<T>;
  using M = Scalar<Real>;
  static constexpr int kCellRows = kRows<T> + 2;
  using Map = Real[kCellRows][kCellColumns];

  // A whole pack wider on either side, which keeps the loads aligned.
  alignas(16) Real staged[kCellRows][kColumns + 2 * kPack<T>];
  Map peak, log2_luminance, energy_x, energy_y;

  __device__ Real pixel(int r, int c) const { return staged[r][c + kPack<T> - 1]; }

  __device__ void stage(const Tensor& x, const Tile& tile, int64_t channel) {
    load_tile<T>(x, {tile.n, channel, tile.y - 1, tile.x - kPack<T>}, staged);
  }

  // Fills the maps. `see(r, c, channel, value)` comes before `peak` takes the value in.
  template <class See>
  __device__ __forceinline__ void survey(const Tensor& x, const Tile& tile, See see) {
    for (int64_t channel = 0; channel < x.size[kC]; ++channel) {
      stage(x, tile, channel);
      for_each_cell<kCellRows, kCellColumns>([&](int r, int c) {
        const Real value = pixel(r, c);
        const Real dx = c + 1 < kCellColumns ? pixel(r, c + 1) - value : 0;
        const Real dy = r + 1 < kCellRows ? pixel(r + 1, c) - value : 0;
        see(r, c, channel, value);
        peak[r][c] = channel ? math::brighter(peak[r][c], value) : value;
        energy_x[r][c] = (channel ? energy_x[r][c] : 0) + dx * dx;
        energy_y[r][c] = (channel ? energy_y[r][c] : 0) + dy * dy;
        if (channel + 1 == x.size[kC]) log2_luminance[r][c] = math::log2_luminance<M>(peak[r][c]);
      });
    }
  }

  __device__ math::Edge<M> edge(const LogGradient& op, int r, int c, int down, int right) const {
    return {log2_luminance[r][c], log2_luminance[r + down][c + right], Real(op.delta),
            Real(op.eps)};
  }
};

// Whether both pixels of an edge lie in the image.
__device__ bool has_edge(const Tensor& x, const Tile& tile, int r, int c, int down, int right) {
  const int64_t row = tile.y + r - 1, column = tile.x + c - 1;
  return row >= 0 && column >= 0 && row + down < x.size[kH] && column + right < x.size[kW];
}

template <class T>
LOWLIGHT_KERNEL log_gradient_kernel(const LogGradient op, const Tiling tiles, const Tensor sums) {
  using Real = Wide<T>;
  __shared__ Cells<T> cells;
  for_each_item(tiles.count(), [&](int64_t index) {
    const Tile tile = tiles[index];
    cells.survey(op.x, tile, [](int, int, int64_t, Real) {});
    Real along_x = 0, along_y = 0;
    for_each_cell<kRows<T>, kColumns>([&](int row, int column) {
      const int r = row + 1, c = column + 1;
      if (has_edge(op.x, tile, r, c, 0, 1)) {
        along_x += cells.energy_x[r][c] * cells.edge(op, r, c, 0, 1).weight;
      }
      if (has_edge(op.x, tile, r, c, 1, 0)) {
        along_y += cells.energy_y[r][c] * cells.edge(op, r, c, 1, 0).weight;
      }
    });
    const Real total = block_sum(along_x * Real(op.share_x) + along_y * Real(op.share_y));
    if (threadIdx.x == 0) *sums.at<Real>(0, 0, 0, index) = total;
  });
}

template <class T>
LOWLIGHT_KERNEL log_gradient_grad_kernel(const LogGradientGrad op, const Tiling tiles) {
  using Real = Wide<T>;
  __shared__ Cells<T> cells;
  __shared__ typename Cells<T>::Map to_peak, conductance_x, conductance_y;
  __shared__ Real result[kRows<T>][kColumns];
  // Maps that are done with are used again, to stay within 48 KiB.
  auto &ties = to_peak, &pull_x = cells.energy_x, &pull_y = cells.energy_y;
  const Real grad = Real(*static_cast<const T*>(op.grad.data));

  for_each_item(tiles.count(), [&](int64_t index) {
    const Tile tile = tiles[index];
    cells.survey(op.x, tile, [&](int r, int c, int64_t channel, Real value) {
      if (channel == 0 || value > cells.peak[r][c]) {
        ties[r][c] = 1;
      } else if (value == cells.peak[r][c]) {
        ties[r][c] += 1;
      }
    });
    for_each_cell<kRows<T> + 1, kColumns + 1>([&](int r, int c) {
      const auto weigh = [&](int down, int right, Real scale, Real& energy, Real& conductance) {
        const bool exists = has_edge(op.x, tile, r, c, down, right);
        const auto edge = cells.edge(op, r, c, down, right);
        conductance = exists ? 2 * scale * edge.weight : 0;
        energy = exists ? scale * edge.pull(energy, Real(op.delta)) : 0;
      };
      weigh(0, 1, grad * Real(op.share_x), pull_x[r][c], conductance_x[r][c]);
      weigh(1, 0, grad * Real(op.share_y), pull_y[r][c], conductance_y[r][c]);
    });
    for_each_cell<kRows<T>, kColumns>([&](int row, int column) {
      const int r = row + 1, c = column + 1;
      const Real pull = (pull_x[r][c - 1] - pull_x[r][c]) + (pull_y[r - 1][c] - pull_y[r][c]);
      to_peak[r][c] = math::peak_gradient<Scalar<Real>>(pull, cells.peak[r][c], ties[r][c]);
    });
    for (int64_t channel = 0; channel < op.x.size[kC]; ++channel) {
      cells.stage(op.x, tile, channel);
      for_each_cell<kRows<T>, kColumns>([&](int row, int column) {
        const int r = row + 1, c = column + 1;
        const Real value = cells.pixel(r, c);
        const auto flow = [value](Real conductance, Real neighbour) {
          return conductance == 0 ? 0 : conductance * (value - neighbour);
        };
        result[row][column] = flow(conductance_x[r][c - 1], cells.pixel(r, c - 1)) +
                              flow(conductance_x[r][c], cells.pixel(r, c + 1)) +
                              flow(conductance_y[r - 1][c], cells.pixel(r - 1, c)) +
                              flow(conductance_y[r][c], cells.pixel(r + 1, c)) +
                              (value == cells.peak[r][c] ? to_peak[r][c] : 0);
      });
      store_tile<T>(op.grad_x, {tile.n, channel, tile.y, tile.x}, result);
    }
  });
}

}  // namespace

Tensor log_gradient(const Context& context, const LogGradient& op) {
  return with_stored_type(op.x.dtype, [&](auto stored) {
    using T = decltype(stored);
    const Tiling tiles = pixel_tiling(op.x, kRows<T>, kColumns);
    const Tensor sums = context.scratch(wide_dtype(op.x.dtype), 1, 1, 1, tiles.count());
    launch(context, log_gradient_kernel<T>, tiles.count(), op, tiles, sums);
    return sums;
  });
}

void log_gradient_grad(const Context& context, const LogGradientGrad& op) {
  with_stored_type(op.x.dtype, [&](auto stored) {
    using T = decltype(stored);
    const Tiling tiles = pixel_tiling(op.x, kRows<T>, kColumns);
    launch(context, log_gradient_grad_kernel<T>, tiles.count(), op, tiles);
  });
}

}  // namespace lowlight::cuda
