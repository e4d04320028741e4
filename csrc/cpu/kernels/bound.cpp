// Puts back what is too large to be noise. noise/bound.py has the method, in torch.
//
// Each lane holds a block. Rows are stored as four runs, one for each column of the 4×4 cells, so
// that a pixel of adjacent blocks is one load.
#include <algorithm>
#include <cmath>

#include "cpu/inference.h"
#include "cpu/kernels/pixel_rows.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

using S = Simd<float>;
using V = S::Value;
constexpr int kLanes = S::kLanes, kSide = 2 * kCell;
constexpr int kBandOf[kSide] = {0, 1, 1, 2, 2, 3, 3, 3}, kWidths[] = {1, 2, 2, 3};
// Half of cos(k π / 16), and sin²((k + ½) π / 8).
constexpr float kC1 = 0.49039264f, kC2 = 0.46193977f, kC3 = 0.41573481f, kC4 = 0.35355339f,
                kC5 = 0.27778512f, kC6 = 0.19134172f, kC7 = 0.09754516f;
constexpr float kWindow[kSide] = {0.03806023f, 0.30865828f, 0.69134172f, 0.96193977f,
                                  0.96193977f, 0.69134172f, 0.30865828f, 0.03806023f};

// The runs that are kept for each row of blocks, or of cells.
enum Run { kPixels = 0, kEnergies = 16, kLevel = 32, kCount, kVariance, kInside };
static_assert(kInside + 1 == kBoundRuns);

constexpr float share_of(int band) { return float(kWidths[band / 4] * kWidths[band % 4]) / 64; }

// This matrix is its own transpose.
LOWLIGHT_INLINE void odd_cosines(V a, V b, V c, V d, V* out) {
  out[0] = a * kC1 + b * kC3 + c * kC5 + d * kC7, out[1] = a * kC3 - b * kC7 - c * kC1 - d * kC5;
  out[2] = a * kC5 - b * kC1 + c * kC7 + d * kC3, out[3] = a * kC7 - b * kC5 + c * kC3 - d * kC1;
}

LOWLIGHT_INLINE void transform(V* x, int step) {
  V sums[4], differences[4], odd[4];
  for (int i = 0; i < 4; ++i) {
    const V first = x[i * step], last = x[(7 - i) * step];
    sums[i] = first + last, differences[i] = first - last;
  }
  odd_cosines(differences[0], differences[1], differences[2], differences[3], odd);
  for (int i = 0; i < 4; ++i) x[(2 * i + 1) * step] = odd[i];
  const V outer = sums[0] + sums[3], inner = sums[1] + sums[2];
  const V a = sums[0] - sums[3], b = sums[1] - sums[2];
  x[0] = (outer + inner) * kC4, x[4 * step] = (outer - inner) * kC4;
  x[2 * step] = a * kC2 + b * kC6, x[6 * step] = a * kC6 - b * kC2;
}

LOWLIGHT_INLINE void restore(V* x, int step) {
  V odd[4];
  odd_cosines(x[step], x[3 * step], x[5 * step], x[7 * step], odd);
  const V outer = (x[0] + x[4 * step]) * kC4, inner = (x[0] - x[4 * step]) * kC4;
  const V a = x[2 * step] * kC2 + x[6 * step] * kC6, b = x[2 * step] * kC6 - x[6 * step] * kC2;
  const V even[] = {outer + a, inner + b, inner - b, outer - a};
  for (int i = 0; i < 4; ++i) x[i * step] = even[i] + odd[i], x[(7 - i) * step] = even[i] - odd[i];
}

// Block (y, x) covers the cells from (y, x) on, of a grid that has a rim of one empty cell.
struct Bounder {
  const Bound& op;
  const int64_t down = op.report.height, across = op.report.width;
  const int64_t stride = op.scratch.width;

  // Rows -1 and `down` have no energies, nor have those columns.
  float* run(int64_t n, int64_t y, int which) const {
    return op.scratch.at(n, (y + 1) * kBoundRuns + which, 1);
  }

  void split_cells(int64_t n, int64_t y) const {
    std::fill_n(run(n, y, 0) - 1, kBoundRuns * stride, 0.f);
    float *levels = run(n, y, kLevel) + 1, *counts = run(n, y, kCount) + 1;
    const int64_t top = (y - 1) * kCell, width = op.noisy.width, whole = width / kCell;
    for (int i = 0; i < kCell && top >= 0 && top + i < op.noisy.height; ++i) {
      const float* __restrict noisy = op.noisy.at(n, top + i, 0);
      float* __restrict denoised = op.denoised.at(n, top + i, 0);
      for (int64_t x = 0; x < width; ++x) {
        denoised[x] = std::abs(noisy[x] - denoised[x]) < op.largest ? denoised[x] : noisy[x];
      }
      for (int j = 0; j < kCell; ++j) {
        float* __restrict removed = run(n, y, kPixels + i * kCell + j) + 1;
        const int64_t cells = whole + (j < width % kCell);
        for (int64_t x = 0; x < cells; ++x) {
          removed[x] = noisy[x * kCell + j] - denoised[x * kCell + j];
          levels[x] += noisy[x * kCell + j], counts[x] += 1;
        }
      }
    }
  }

  LOWLIGHT_INLINE void cosines(int64_t n, int64_t y, int64_t x, V* block) const {
    LOWLIGHT_ROLLED
    for (int i = 0; i < kSide; ++i) {
      const float* row = run(n, y + i / kCell, kPixels + i % kCell * kCell) + x;
      for (int j = 0; j < kSide; ++j) {
        block[i * kSide + j] = S::load(row + j % kCell * stride + j / kCell);
      }
      transform(block + i * kSide, 1);
    }
    LOWLIGHT_ROLLED
    for (int j = 0; j < kSide; ++j) transform(block + j, kSide);
  }

  // Energies are stored times the share of the block that is inside, which weighs them.
  void measure(int64_t n, int64_t y) const {
    for (int64_t x = 0; x < across; x += kLanes) {
      const auto mean_of = [&](int which) LOWLIGHT_ALWAYS {
        const float *upper = run(n, y, which) + x, *lower = run(n, y + 1, which) + x;
        return ((S::load(upper) + S::load(upper + 1)) + (S::load(lower) + S::load(lower + 1))) / 64;
      };
      const V inside = mean_of(kCount);
      const V variance = inside * op.floor + S::max(mean_of(kLevel), V{}) * op.gain;
      S::store(run(n, y, kInside) + x, inside), S::store(run(n, y, kVariance) + x, variance);
      V block[kSide * kSide], sums[kBoundBands] = {};
      cosines(n, y, x, block);
      LOWLIGHT_UNROLL
      for (int i = 0; i < kSide; ++i) {
        LOWLIGHT_UNROLL
        for (int j = 0; j < kSide; ++j) {
          sums[kBandOf[i] * 4 + kBandOf[j]] += block[i * kSide + j] * block[i * kSide + j];
        }
      }
      const V weight = inside / (variance + op.lone);
      for (int k = 0; k < kBoundBands; ++k) {
        const float unit = 1 / (64 * share_of(k) * op.variances[k]);
        S::store(run(n, y, kEnergies + k) + x, sums[k] * weight * unit);
      }
    }
  }

  LOWLIGHT_INLINE V of_neighbours(int64_t n, int64_t y, int64_t x, int which) const {
    V sum{};
    for (int i = -1; i < 2; ++i) {
      const float* row = run(n, y + i, which) + x;
      sum += S::load(row - 1) + S::load(row) + S::load(row + 1);
    }
    return sum;
  }

  // Finds the share of each band that stays removed, and returns whether any is less than all.
  LOWLIGHT_INLINE bool judge(int64_t n, int64_t y, int64_t x, V* stays) const {
    const V tiny = S::all(1e-6f), one = S::all(1);
    const V per_block = 1 / S::max(S::load(run(n, y, kInside) + x), tiny);
    const V per_nine = 1 / S::max(of_neighbours(n, y, x, kInside), tiny);
    V alone{}, wide{}, most{}, before{}, after{};
    for (int k = 0; k < kBoundBands; ++k) {
      const V around = of_neighbours(n, y, x, kEnergies + k) * per_nine;
      alone += S::load(run(n, y, kEnergies + k) + x) * share_of(k), wide += around * share_of(k);
      stays[k] = around * (1 / op.bands[k]), most = S::max(most, stays[k]);
    }
    const V by_place = S::max(S::max(alone * per_block / op.alone, wide / op.wide), one);
    const bool acts = S::any(S::max(most, by_place) > one);
    for (int k = 0; k < kBoundBands; ++k) {
      const V energy = S::load(run(n, y, kEnergies + k) + x) * (share_of(k) * op.variances[k]);
      stays[k] = acts ? 1 / S::max(stays[k], by_place) : one;
      before += energy, after += energy * stays[k] * stays[k];
    }
    const V variance = S::load(run(n, y, kVariance) + x);
    const V removed = after * per_block * (variance + op.lone);
    for (int lane = 0; lane < std::min<int64_t>(kLanes, across - x); ++lane) {
      float* report = op.report.at(n, y, x + lane);
      report[0] = removed[lane], report[1] = variance[lane];
      report[2] = after[lane] < op.acted * before[lane];
    }
    return acts;
  }

  void put_back(int64_t n, int64_t y) const {
    for (int64_t x = 0; x < across; x += kLanes) {
      V stays[kBoundBands], block[kSide * kSide];
      if (!judge(n, y, x, stays)) continue;
      cosines(n, y, x, block);
      LOWLIGHT_ROLLED
      for (int i = 0; i < kSide; ++i) {
        for (int j = 0; j < kSide; ++j)
          block[i * kSide + j] *= 1 - stays[kBandOf[i] * 4 + kBandOf[j]];
        restore(block + i * kSide, 1);
      }
      LOWLIGHT_ROLLED
      for (int j = 0; j < kSide; ++j) restore(block + j, kSide);
      // Block by block, so that a pixel's sum has one order wherever a tile begins.
      const int64_t top = (y - 1) * kCell;
      for (int64_t i = std::max<int64_t>(-top, 0); i < kSide && top + i < op.noisy.height; ++i) {
        float* row = op.denoised.at(n, top + i, 0);
        for (int lane = 0; lane < kLanes; ++lane) {
          const int64_t left = (x + lane - 1) * kCell;
          const int64_t end = std::min<int64_t>(kSide, op.noisy.width - left);
          for (int64_t j = std::max<int64_t>(-left, 0); j < end; ++j) {
            row[left + j] += block[i * kSide + j][lane] * (kWindow[i] * kWindow[j]);
          }
        }
      }
    }
  }
};

}  // namespace

void bound(const Bound& op) {
  const Bounder bounder{op};
  const auto for_rows = [&](int64_t first, int64_t end, int step, auto member) {
    const int64_t rows = ceil_div(end - first, step);
    parallel_for(op.noisy.count * rows, 16 * op.noisy.width, [&](int64_t begin, int64_t stop) {
      for (int64_t i = begin; i < stop; ++i) (bounder.*member)(i / rows, first + i % rows * step);
    });
  };
  for_rows(-1, bounder.down + 1, 1, &Bounder::split_cells);
  for_rows(0, bounder.down, 1, &Bounder::measure);
  // Every second row of blocks at a time, as those do not overlap.
  for (const int first : {0, 1}) for_rows(first, bounder.down, 2, &Bounder::put_back);
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
