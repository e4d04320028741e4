// Streams down a tile with two rows in hand, so that each logarithm is taken once.
#include "math/log_gradient.h"

#include <utility>

#include "cpu/kernels/rows.h"

namespace lowlight::cpu::LOWLIGHT_ISA {
namespace {

constexpr int kTileRows = 64, kTileColumns = 512;

int widest_tile(const Tensor& x) { return int(std::min<int64_t>(kTileColumns, x.size[kW])); }

// One row of a tile, with the pixel on either side at columns -1 and `tile.columns`.
template <class Real>
class PixelRow {
  using S = Simd<Real>;

 public:
  explicit PixelRow(const Tensor& x) : rows_(x.size[kC] + 2, widest_tile(x) + 2 * S::kLanes) {}

  Real* peak() const { return rows_[0] + S::kLanes; }
  Real* log2_luminance() const { return rows_[1] + S::kLanes; }
  Real* channel(int64_t c) const { return rows_[2 + c] + S::kLanes; }

  void load(const Tensor& x, const Tile& tile, int64_t y) {
    const int left = tile.x > 0, right = tile.x + tile.columns < x.size[kW];
    const int64_t channels = x.size[kC];
    for (int64_t c = 0; c < channels; ++c) {
      gather(x, {tile.n, c, y, tile.x - left}, left + tile.columns + right, channel(c) - left);
    }
    Real *peaks = peak(), *logarithms = log2_luminance();
    const int begin = -left * S::kLanes, end = tile.columns + right;
    for (int64_t c = channels > 1; c < channels; ++c) {
      const Real *before = c > 1 ? peaks : channel(0), *own = channel(c);
      for (int i = begin; i < end; i += S::kLanes) {
        S::store(peaks + i, math::brighter(S::load(before + i), S::load(own + i)));
      }
    }
    for (int i = begin; i < end; i += S::kLanes) {
      S::store(logarithms + i, math::log2_luminance<S>(S::load(peaks + i)));
    }
  }

 private:
  Rows<Real> rows_;
};

// Calls `use(i, edge, energy)` for the edges from `from[i]` to `to[i + shift]`, a vector at a time.
template <class Real, class Use>
LOWLIGHT_INLINE void for_each_edge(const LogGradient& op, const PixelRow<Real>& from,
                                   const PixelRow<Real>& to, int shift, int begin, int end,
                                   Use use) {
  using S = Simd<Real>;
  const auto delta = S::all(Real(op.delta)), eps = S::all(Real(op.eps));
  using V = typename S::Value;
  using Edge = math::Edge<S>;
  constexpr int kMost = kTileColumns / S::kLanes + 2;
  V steps[kMost], powers[kMost], energies[kMost];
  const auto each = [=](auto body) LOWLIGHT_ALWAYS {
    for (int i = begin, k = 0; i < end; i += S::kLanes, ++k) body(i, k);
  };
  const Real *first = from.log2_luminance(), *second = to.log2_luminance() + shift;
  each([&](int i, int k) LOWLIGHT_ALWAYS {
    steps[k] = Edge::step_between(S::load(first + i), S::load(second + i));
    // Steps of 0 are common, and would send both functions down their slow branches.
    powers[k] = Edge::log2_power(steps[k] == V{} ? S::all(1) : steps[k], delta);
  });
  each([&](int, int k) LOWLIGHT_ALWAYS {
    powers[k] = steps[k] == V{} ? V{} : S::exp2(powers[k]);
    energies[k] = V{};
  });
  for (int64_t c = 0; c < op.x.size[kC]; ++c) {
    first = from.channel(c), second = to.channel(c) + shift;
    each([&](int i, int k) LOWLIGHT_ALWAYS {
      const auto difference = S::load(second + i) - S::load(first + i);
      energies[k] += difference * difference;
    });
  }
  each([&](int i, int k) LOWLIGHT_ALWAYS { use(i, Edge(steps[k], powers[k], eps), energies[k]); });
}

// How many of the tile's columns have a neighbour to their right.
int edges_along_x(const Tensor& x, const Tile& tile) {
  return tile.columns - (tile.x + tile.columns == x.size[kW]);
}

template <class Real>
struct Forward {
  using S = Simd<Real>;
  const LogGradient& op;
  PixelRow<Real> row{op.x}, below{op.x};

  double operator()(const Tile& tile) {
    double along_x = 0, along_y = 0;
    row.load(op.x, tile, tile.y);
    for (int64_t y = tile.y; y < tile.y + tile.rows; ++y) {
      along_x += cost(row, 1, edges_along_x(op.x, tile));
      if (y + 1 == op.x.size[kH]) break;
      below.load(op.x, tile, y + 1);
      along_y += cost(below, 0, tile.columns);
      std::swap(row, below);
    }
    return along_x * op.share_x + along_y * op.share_y;
  }

  double cost(const PixelRow<Real>& to, int shift, int count) const {
    typename S::Value sums{};
    for_each_edge(op, row, to, shift, 0, count, [&](int i, const auto& edge, auto energy) {
      sums += S::first(count - i, energy * edge.weight);
    });
    return double(S::total(sums));
  }
};

template <class Real>
struct Backward {
  using S = Simd<Real>;
  const LogGradientGrad& op;
  const int64_t channels = op.x.size[kC];
  const Real grad = scalar_value<Real>(op.grad);

  // A row of edges: what each gives its second pixel and takes from its first. That is its pull
  // on the luminance, and a flow in each channel.
  struct Edges {
    Rows<Real> rows;
    explicit Edges(const Tensor& x) : rows(x.size[kC] + 1, widest_tile(x) + 2 * S::kLanes) {}
    Real* pull() const { return rows[0] + S::kLanes; }
    Real* flow(int64_t c) const { return rows[1 + c] + S::kLanes; }
  };

  PixelRow<Real> row{op.x}, below{op.x};
  Edges sideways{op.x}, up{op.x}, down{op.x};
  Rows<Real> buffers{3, kTileColumns + S::kLanes};

  void operator()(const Tile& tile) {
    row.load(op.x, tile, std::max<int64_t>(tile.y - 1, 0));
    if (tile.y > 0) {
      find_down(tile, tile.y - 1);
      step_down();
    } else {
      clear(up, 0, tile.columns);
    }
    const int across = edges_along_x(op.x, tile);
    for (int64_t y = tile.y; y < tile.y + tile.rows; ++y) {
      find(sideways, row, 1, tile.x > 0 ? -S::kLanes : 0, across, op.share_x);
      if (tile.x == 0) clear(sideways, -1, 0);
      clear(sideways, across, tile.columns);
      find_down(tile, y);
      write_row({tile.n, 0, y, tile.x, 1, tile.columns});
      step_down();
    }
  }

  void step_down() {
    std::swap(row, below);
    std::swap(up, down);
  }

  void find_down(const Tile& tile, int64_t y) {
    if (y + 1 == op.x.size[kH]) return clear(down, 0, tile.columns);
    below.load(op.x, tile, y + 1);
    find(down, below, 0, 0, tile.columns, op.share_y);
  }

  void clear(const Edges& edges, int begin, int end) const {
    std::fill(edges.pull() + begin, edges.pull() + end, Real(0));
    for (int64_t c = 0; c < channels; ++c) {
      std::fill(edges.flow(c) + begin, edges.flow(c) + end, Real(0));
    }
  }

  void find(const Edges& edges, const PixelRow<Real>& to, int shift, int begin, int end,
            double share) const {
    const auto scale = S::all(grad * Real(share)), delta = S::all(Real(op.delta));
    Real *pulls = edges.pull(), *conductances = buffers[2] + S::kLanes;
    for_each_edge(op, row, to, shift, begin, end, [=](int i, const auto& edge, auto energy) {
      S::store(pulls + i, edge.pull(energy, delta) * scale);
      S::store(conductances + i, edge.weight * (scale + scale));
    });
    for (int64_t c = 0; c < channels; ++c) {
      const Real *first = row.channel(c), *second = to.channel(c) + shift;
      Real* flows = edges.flow(c);
      for (int i = begin; i < end; i += S::kLanes) {
        S::store(flows + i, S::load(conductances + i) * (S::load(second + i) - S::load(first + i)));
      }
    }
  }

  static LOWLIGHT_INLINE auto balance(const Real* beside, const Real* above, const Real* under) {
    return (S::load(beside - 1) - S::load(beside)) + (S::load(above) - S::load(under));
  }

  void write_row(const Tile& line) const {
    using V = typename S::Value;
    Real* to_peak = buffers[0];
    const Real* peak = row.peak();
    const int columns = line.columns;
    for (int64_t c = 0; c < channels; ++c) {
      const Real* x = row.channel(c);
      for (int i = 0; i < columns; i += S::kLanes) {
        const V ties = c ? S::load(to_peak + i) : V{};
        S::store(to_peak + i, S::load(x + i) == S::load(peak + i) ? ties + Real(1) : ties);
      }
    }
    const Real* const pulls[] = {sideways.pull(), up.pull(), down.pull()};
    for (int i = 0; i < columns; i += S::kLanes) {
      const V pull = balance(pulls[0] + i, pulls[1] + i, pulls[2] + i), ties = S::load(to_peak + i);
      S::store(to_peak + i, math::peak_gradient<S>(pull, S::load(peak + i), ties));
    }
    for (int64_t c = 0; c < channels; ++c) {
      const Run<Real> run(line, c);
      Real* out = run.destination(op.grad_x, buffers[1]);
      const Real *x = row.channel(c), *beside = sideways.flow(c);
      const Real *above = up.flow(c), *under = down.flow(c);
      for (int i = 0; i < columns; i += S::kLanes) {
        const V flow = balance(beside + i, above + i, under + i);
        S::store(out + i, S::load(x + i) == S::load(peak + i) ? flow + S::load(to_peak + i) : flow);
      }
      run.commit(op.grad_x, out);
    }
  }
};

}  // namespace

Tensor log_gradient(const Context& context, const LogGradient& op) {
  return sum_each_tile<Forward>(context, op, pixel_tiling(op.x, kTileRows, kTileColumns));
}

void log_gradient_grad(const Context&, const LogGradientGrad& op) {
  for_each_tile<Backward>(op, pixel_tiling(op.x, kTileRows, kTileColumns));
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
