// The two halves of channel attention, as layers of a chain.
#include <algorithm>

#include "cpu/inference.h"
#include "cpu/kernels/simd.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

using S = Simd<float>;
using V = S::Value;

}  // namespace

// Threads take strips, as they do in the convolutions on either side.
void gated(const Gated& op, const Share& share) {
  const int64_t left = share.bound(op.x.width, 0), right = share.bound(op.x.width, 1);
  const int channels = int(op.x.channels), whole = channels / S::kLanes * S::kLanes;
  for (int64_t row = share.first_row; row < share.first_row + share.rows; ++row) {
    const float* gate = op.gate.at(row / op.x.height, 0, 0);
    for (int64_t column = left; column < right; ++column) {
      const float *x = op.x.at(0, row, column), *change = op.change.at(0, row, column);
      float* out = op.out.at(0, row, column);
      for (int c = 0; c < whole; c += S::kLanes) {
        S::store(out + c, S::load(x + c) + S::load(change + c) * S::load(gate + c));
      }
      for (int c = whole; c < channels; ++c) out[c] = x[c] + change[c] * gate[c];
    }
  }
}

void row_means(const RowMeans& op, const Share& share) {
  // So many pixels stay in the first cache while their channels take turns.
  constexpr int64_t kPixels = 16;
  const int channels = int(op.x.channels);
  const int64_t width = op.x.width, step = op.x.pixel_stride;
  for (int64_t i = share.bound(share.rows, 0); i < share.bound(share.rows, 1); ++i) {
    const float* row = op.x.at(0, share.first_row + i, 0);
    float* means = op.out.at(0, share.first_row + i, 0);
    std::fill_n(means, channels, 0.f);
    for (int64_t first = 0; first < width; first += kPixels) {
      for (int c = 0; c < channels; c += S::kLanes) {
        const int lanes = std::min(S::kLanes, channels - c);
        V sum{};
        for (int64_t x = first; x < std::min(first + kPixels, width); ++x) {
          sum += S::load_first(row + x * step + c, lanes);
        }
        S::store_first(means + c, lanes, S::load_first(means + c, lanes) + sum);
      }
    }
    for (int c = 0; c < channels; ++c) means[c] /= float(width);
  }
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
