// Compares and averages neighbouring planes, a cell of 4×4 pixels at a time.
#include <algorithm>
#include <vector>

#include "cpu/inference.h"
#include "cpu/kernels/simd.h"
#include "cpu/parallel.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

using S = Simd<float>;
using V = S::Value;
constexpr float kShareOfDifferences = 0.02f, kHalfTrusted = 4;

typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

LOWLIGHT_INLINE Four& four_at(float* place) { return *reinterpret_cast<Four*>(place); }

// A vector for each of the cell's 2×2 blocks.
struct Cell {
  Four block[4];
};

LOWLIGHT_INLINE Cell read_cell(const Neighbours& from, int64_t n, int offset, int64_t y,
                               int64_t x) {
  const int64_t plane = from.around[n * (2 * from.reach + 1) + from.reach + offset];
  Cell cell;
  LOWLIGHT_UNROLL
  for (int half = 0; half < 2; ++half) {
    float* row = from.planes.at(plane, kCell * y + 2 * half, kCell * x);
    const Four a = four_at(row), b = four_at(row + from.planes.row_stride);
    cell.block[2 * half] = Four{a[0], a[1], b[0], b[1]};
    cell.block[2 * half + 1] = Four{a[2], a[3], b[2], b[3]};
  }
  return cell;
}

LOWLIGHT_INLINE Four pair_sums(Four a, Four b) {
  return Four{a[0], a[2], b[0], b[2]} + Four{a[1], a[3], b[1], b[3]};
}

// The sum of each of four vectors.
LOWLIGHT_INLINE Four sums(const Four (&v)[4]) {
  return pair_sums(pair_sums(v[0], v[1]), pair_sums(v[2], v[3]));
}

LOWLIGHT_INLINE Four squares(const Four (&v)[4]) {
  return v[0] * v[0] + v[1] * v[1] + v[2] * v[2] + v[3] * v[3];
}

template <class Body>
void for_each_cell(const Images& cells, int reach, Body body) {
  parallel_for(cells.count * cells.height, cells.width * 32 * reach,
               [&](int64_t begin, int64_t end) {
                 for (int64_t row = begin; row < end; ++row) {
                   const int64_t n = row / cells.height, y = row % cells.height;
                   for (int64_t x = 0; x < cells.width; ++x) body(n, y, x);
                 }
               });
}

}  // namespace

void differences(const Differences& op) {
  const int reach = op.from.reach, others = 2 * reach;
  const int64_t height = op.out.height, width = op.out.width;
  std::vector<float> variances(size_t(op.out.count * height * width));
  for_each_cell(op.out, reach, [&](int64_t n, int64_t y, int64_t x) LOWLIGHT_ALWAYS {
    float* out = op.out.at(n, y, x);
    const Cell own = read_cell(op.from, n, 0, y, x);
    const Four levels = sums(own.block);
    const float mean = (levels[0] + levels[1] + levels[2] + levels[3]) / 16;
    for (int k = 0; k < others; ++k) {
      Cell other = read_cell(op.from, n, k - reach + (k >= reach), y, x);
      for (int b = 0; b < 4; ++b) other.block[b] -= own.block[b];
      const Four coarse = sums(other.block);
      const Four total = sums({squares(other.block), coarse * coarse, coarse, Four{}});
      out[k] = total[0] / 32;
      out[others + k] = total[1] / 32;
      out[2 * others + 3 + k] = total[2] * 0.17677670f;  // √8 / 16
      const float noise =
          op.noise[2 * n] + op.noise[2 * n + 1] * std::max(mean + total[2] / 32, 0.f);
      const float excess = std::min(out[others + k] / (kHalfTrusted * noise + 1e-20f), 100.f);
      op.trust.at(n, y, x)[k] = 1 / (1 + (excess * excess) * (excess * excess));
    }
    const Four signs{1, -1, -1, 1};
    Four turned[4], spread[4];
    for (int b = 0; b < 4; ++b) turned[b] = own.block[b] * signs, spread[b] = own.block[b] - mean;
    const Four diagonal = sums(turned);
    const Four total = sums({diagonal * diagonal, levels * signs, squares(spread), Four{}});
    out[2 * others] = total[0] / 16;
    out[2 * others + 1] = total[1] * total[1] / 16;
    out[2 * others + 2] = total[2] / 16;
    float fine = 0;
    for (int k = 0; k < others; ++k) fine += out[k];
    variances[size_t((n * height + y) * width + x)] =
        out[2 * others] + kShareOfDifferences * fine / float(others);
  });

  const int channels = int(op.out.channels), first_signed = 2 * others + 3;
  for_each_cell(op.out, reach, [&](int64_t n, int64_t y, int64_t x) LOWLIGHT_ALWAYS {
    float sum = 0;
    for (const int64_t row : {std::max<int64_t>(y - 1, 0), y, std::min(y + 1, height - 1)}) {
      const float* line = &variances[size_t((n * height + row) * width)];
      sum += line[std::max<int64_t>(x - 1, 0)] + line[x] + line[std::min(x + 1, width - 1)];
    }
    const float inverse = 1 / (sum / 9 + 1e-20f), root = std::sqrt(inverse);
    float* out = op.out.at(n, y, x);
    for (int c = 0; c < first_signed; c += S::kLanes) {
      const int lanes = std::min(S::kLanes, first_signed - c);
      const V ratio = S::load_first(out + c, lanes) * inverse;
      S::store_first(out + c, lanes, S::log2(1 + ratio) * float(math::kLn2) - 0.7f);
    }
    for (int c = first_signed; c < channels; ++c) {
      out[c] = out[c] * root / (1 + std::abs(out[c]) * root / 4);
    }
  });
}

void weighted_mean(const WeightedMean& op) {
  const int reach = op.from.reach;
  for_each_cell(op.weights, reach, [&](int64_t n, int64_t y, int64_t x) LOWLIGHT_ALWAYS {
    const float* weights = op.weights.at(n, y, x) + reach;
    const Cell own = read_cell(op.from, n, 0, y, x);
    Cell mean = own;
    for (int k = 0; k < reach; ++k) {
      const Cell before = read_cell(op.from, n, -1 - k, y, x),
                 after = read_cell(op.from, n, 1 + k, y, x);
      LOWLIGHT_UNROLL
      for (int b = 0; b < 4; ++b) {
        const Four pair = (before.block[b] - own.block[b]) * weights[-1 - k] +
                          (after.block[b] - own.block[b]) * weights[k];
        four_at(op.pairs.at(n, 2 * y + b / 2, 2 * x + b % 2) + 4 * k) = pair;
        mean.block[b] += pair;
      }
    }
    for (int b = 0; b < 4; ++b)
      four_at(op.mean.at(n, 2 * y + b / 2, 2 * x + b % 2)) = mean.block[b];
  });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
