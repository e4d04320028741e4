// What the noise estimators see of a patch. networks/estimator.py has it in torch. Each lane of a
// vector holds one patch, so even sorting has no branch.
#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/inference.h"
#include "cpu/kernels/simd.h"
#include "cpu/parallel.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

using V = Simd<float>;
using Value = V::Value;

constexpr int kSide = kPatchSide, kPixels = kSide * kSide, kSteps = 2 * kSide * (kSide - 1);
constexpr int kWindow = 4, kWindows = (kSide - kWindow) / 2 + 1;
constexpr int kRanks[] = {0, 2, 8, 24, 64, 127, 191, 231, 247, 253, 255};
constexpr float kFaint = 1e-5f;

using Square = Value[kSide][kSide];

LOWLIGHT_INLINE Value ln(Value x) { return V::log2_of_normal(x) * float(math::kLn2); }

LOWLIGHT_INLINE Value magnitude(Value x) { return V::max(x, -x); }

// Batcher's bitonic network, for a power of two.
void sort(Value* values, int count) {
  const auto order = [](Value& a, Value& b) {
    const Value lower = V::min(a, b);
    b = V::max(a, b), a = lower;
  };
  for (int run = 2; run <= count; run *= 2) {
    for (Value* first = values; first < values + count; first += run) {
      for (int i = 0; i < run / 2; ++i) order(first[i], first[run - 1 - i]);
    }
    for (int gap = run / 4; gap; gap /= 2) {
      for (Value* first = values; first < values + count; first += 2 * gap) {
        for (int i = 0; i < gap; ++i) order(first[i], first[i + gap]);
      }
    }
  }
}

// Sets `out` to `matrix` times `in`, eight rows at a time.
template <int kRows, int kColumns>
LOWLIGHT_INLINE void multiply(const float* matrix, const Value* in, Value* out, int stride = 1) {
  for (int row = 0; row < kRows; row += 8) {
    Value sums[8] = {};
    LOWLIGHT_ROLLED
    for (int k = 0; k < kColumns; ++k) {
      LOWLIGHT_UNROLL
      for (int i = 0; i < 8; ++i) sums[i] += in[k] * matrix[(row + i) * kColumns + k];
    }
    LOWLIGHT_UNROLL
    for (int i = 0; i < 8; ++i) out[(row + i) * stride] = sums[i];
  }
}

Value* add_textures(const PatchFeatures& op, const Square& patch, Value* out) {
  constexpr int kCount = kPatchFilters;
  std::fill_n(out, 3 * kCount, Value{});
  for (int place = 0; place < kWindows * kWindows; ++place) {
    Value window[kWindow * kWindow], responses[kCount], local[kCount];
    for (int i = 0; i < kWindow * kWindow; ++i) {
      window[i] = patch[place / kWindows * 2 + i / kWindow][place % kWindows * 2 + i % kWindow];
    }
    multiply<kCount, kWindow * kWindow>(op.filters, window, responses);
    for (int i = 0; i < kCount; ++i) {
      const Value size = ln(responses[i] * responses[i] + 0.02f);
      out[i] += size * (0.5f / (kWindows * kWindows));
      responses[i] = size + V::min(V::max(responses[i], V::all(-2)), V::all(2)) * 0.5f;
    }
    multiply<kCount, kCount>(op.local, responses, local);
    for (int i = 0; i < kCount; ++i) {
      const Value active = V::max(local[i] + op.bias[i], Value{});
      out[kCount + i] += active * (1.f / (kWindows * kWindows));
      out[2 * kCount + i] = V::max(out[2 * kCount + i], active * (1.f / 3));
    }
  }
  return out + 3 * kCount;
}

Value* add_spectra(const PatchFeatures& op, const Square& patch, Value* out) {
  constexpr int kPairs = kSide / 2, kCells = kPairs * kPairs, kPlaces = kCells / 4;
  Value across[kPixels], both[kPixels];
  for (int y = 0; y < kSide; ++y) multiply<kSide, kSide>(op.cosines, patch[y], across + y, kSide);
  for (int x = 0; x < kSide; ++x) {
    multiply<kSide, kSide>(op.cosines, across + x * kSide, both + x, kSide);
  }
  for (int cell = 0; cell < kCells; ++cell) {
    Value sum{}, logs{};
    for (int k = 0; k < 4; ++k) {
      const Value each = both[(cell / kPairs * 2 + k / 2) * kSide + cell % kPairs * 2 + k % 2];
      sum += each * each + kFaint, logs += ln(each * each + 2 * kFaint);
    }
    const Value energy = ln(sum * 0.25f);
    out[cell] = energy * (1.f / 3), out[kCells + cell] = (energy - logs * 0.25f - 0.9f) * (1.f / 3);
  }
  Value* places = out + 2 * kCells;
  std::fill_n(places, kPlaces, Value{});
  for (int i = 0; i < kPixels; ++i) {
    const int y = std::min(i / kSide, kSide - 2), x = std::min(i % kSide, kSide - 2);
    const Value diagonal =
        (patch[y + 1][x + 1] - patch[y][x + 1]) - (patch[y + 1][x] - patch[y][x]);
    places[i / kSide / 4 * 4 + i % kSide / 4] += diagonal * diagonal;
  }
  for (int i = 0; i < kPlaces; ++i) places[i] = ln(places[i] * (1.f / 64) + kFaint) * 0.5f;
  sort(places, kPlaces);
  return places + kPlaces;
}

void read(const PatchFeatures& op, int64_t first, Value* out) {
  Square middle, binned;
  for (int lane = 0; lane < V::kLanes; ++lane) {
    const int64_t n = std::min(first + lane, op.patches.count - 1);
    for (int y = 0; y < kSide; ++y) {
      const float *own = op.patches.at(n, y + kSide / 2, kSide / 2),
                  *a = op.patches.at(n, 2 * y, 0);
      const float* b = a + op.patches.row_stride;
      for (int x = 0; x < kSide; ++x) {
        middle[y][x][lane] = own[x];
        binned[y][x][lane] = ((a[2 * x] + b[2 * x]) + (a[2 * x + 1] + b[2 * x + 1])) / 4;
      }
    }
  }
  const auto step = [&middle](int i) {
    if (i < kSteps / 2)
      return magnitude(middle[i / kSide + 1][i % kSide] - middle[i / kSide][i % kSide]);
    const int y = (i - kSteps / 2) / (kSide - 1), x = (i - kSteps / 2) % (kSide - 1);
    return magnitude(middle[y][x + 1] - middle[y][x]);
  };
  Value steps[kSteps], ordered[kPixels], level{}, unit{}, even{};
  for (int i = 0; i < kSteps; ++i) unit += steps[i] = step(i);
  // From one of them, as a sum of large values would lose the detail.
  for (int i = 0; i < kPixels; ++i) level += middle[i / kSide][i % kSide] - middle[0][0];
  level = level * (1.f / kPixels) + middle[0][0], unit = unit * (1.f / kSteps) + op.least_unit;
  const Value scale = 1.f / unit;
  for (int i = 0; i < kPixels; ++i) {
    Value &fine = middle[i / kSide][i % kSide], &coarse = binned[i / kSide][i % kSide];
    ordered[i] = fine = (fine - level) * scale, coarse = (coarse - level) * (2.f * scale);
  }
  out = add_spectra(op, binned, add_spectra(op, middle, add_textures(op, middle, out)));

  sort(ordered, kPixels);
  for (const int rank : kRanks) {
    const Value x = ordered[rank], asinh = ln(magnitude(x) + V::sqrt(x * x + 1.f));
    *out++ = x < Value{} ? -asinh : asinh;
  }
  std::fill_n(ordered, kPixels, V::all(std::numeric_limits<float>::infinity()));
  for (int i = 0; i < kSteps; i += 2) ordered[i / 2] = steps[i] * scale;
  sort(ordered, kPixels);
  for (const int rank : kRanks) *out++ = ln(ordered[rank * (kSide - 1) / kSide] + 0.02f);
  for (const Value each : steps)
    even += each * scale < V::all(1e-3f) ? V::all(4.f / kSteps) : Value{};
  out[0] = even, out[1] = unit;
}

}  // namespace

void patch_features(const PatchFeatures& op) {
  const int64_t count = op.patches.count;
  parallel_for(ceil_div(count, V::kLanes), 1 << 15, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * V::kLanes; first < end * V::kLanes; first += V::kLanes) {
      Value features[kPatchFeatures + 1];
      read(op, first, features);
      for (int64_t n = first; n < std::min(first + V::kLanes, count); ++n) {
        for (int i = 0; i <= kPatchFeatures; ++i) op.out.at(n, 0, 0)[i] = features[i][n - first];
      }
    }
  });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
