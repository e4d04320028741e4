// The transforms of Winograd's F(4×4, 3×3) and F(6×6, 3×3), and the tiles that they work on.
#pragma once

#include <algorithm>

#include "cpu/convolution.h"
#include "cpu/kernels/products.h"

namespace lowlight::cpu::LOWLIGHT_ISA::winograd {

// The points are 0, ±1, ±2, for the larger tiles ±1/2, and infinity.
struct OfInputs {
  LOWLIGHT_INLINE void operator()(const V (&d)[6], V (&out)[6]) const {
    const V a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], c = d[4] - d[2], e = d[3] - d[1];
    out[0] = 4 * (d[0] - d[2]) + c;
    out[1] = a + b;
    out[2] = a - b;
    out[3] = c + 2 * e;
    out[4] = c - 2 * e;
    out[5] = (d[5] - d[3]) - 4 * e;
  }

  LOWLIGHT_INLINE void operator()(const V (&d)[8], V (&out)[8]) const {
    const V low_even = d[2] - d[4], high_even = d[6] - d[4];
    const V low_odd = d[1] - d[3], high_odd = d[5] - d[3];
    out[0] = (d[0] - d[6]) - 5.25f * low_even;
    out[7] = (d[7] - d[1]) - 5.25f * high_odd;
    const V a = (d[2] + d[6]) - 4.25f * d[4], b = (d[1] + d[5]) - 4.25f * d[3];
    out[1] = a + b;
    out[2] = a - b;
    const V c = high_even + 0.25f * low_even, e = high_odd + 0.25f * low_odd;
    out[3] = c + 2 * e;
    out[4] = c - 2 * e;
    const V f = high_even + 4 * low_even, g = high_odd + 4 * low_odd;
    out[5] = f + 0.5f * g;
    out[6] = f - 0.5f * g;
  }
};

struct OfProducts {
  LOWLIGHT_INLINE void operator()(const V (&m)[6], V (&out)[4]) const {
    const V a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], d = m[3] - m[4];
    out[0] = m[0] + a + c;
    out[1] = b + 2 * d;
    out[2] = a + 4 * c;
    out[3] = b + 8 * d + m[5];
  }

  LOWLIGHT_INLINE void operator()(const V (&m)[8], V (&out)[6]) const {
    const V a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], d = m[3] - m[4];
    const V e = m[5] + m[6], f = m[5] - m[6];
    out[0] = (m[0] + a) + (c + e);
    out[1] = b + 2 * d + 0.5f * f;
    out[2] = a + 4 * c + 0.25f * e;
    out[3] = b + 8 * d + 0.125f * f;
    out[4] = a + 16 * c + 0.0625f * e;
    out[5] = (b + m[7]) + 32 * d + 0.03125f * f;
  }
};

// Applies `line` down each column of the square that `get` gives, and then along its first `rows`.
template <int kFrom, int kTo, class Line, class Get, class Put>
LOWLIGHT_INLINE void transform_square(Line line, Get get, Put put, int rows = kTo) {
  V columns[kFrom][kTo], from[kFrom];
  LOWLIGHT_ROLLED
  for (int j = 0; j < kFrom; ++j) {
    LOWLIGHT_UNROLL
    for (int i = 0; i < kFrom; ++i) from[i] = get(i, j);
    line(from, columns[j]);
  }
  LOWLIGHT_ROLLED
  for (int i = 0; i < rows; ++i) {
    V row[kTo];
    LOWLIGHT_UNROLL
    for (int j = 0; j < kFrom; ++j) from[j] = columns[j][i];
    line(from, row);
    LOWLIGHT_UNROLL
    for (int j = 0; j < kTo; ++j) put(i, j, row[j]);
  }
}

struct Corner {
  int64_t n, y, x;
};

// Numbers the tiles of a convolution's result, and reads their inputs.
template <int kSide>
struct Tiles {
  static constexpr int kSpan = kSide + 2;

  // Where the inputs of a tile lie. When downsampling, `below` has each row's next one.
  struct Patch {
    float *rows[kSpan], *below[kSpan];
    int64_t columns[kSpan];
    bool row_inside[kSpan], column_inside[kSpan];
  };

  const ConvInput input;
  const int64_t height, width, across, down;

  explicit Tiles(const ConvInput& from)
      : input(from),
        height(from.x.height >> from.downsample),
        width(from.x.width >> from.downsample),
        across(ceil_div(width, kSide)),
        down(ceil_div(height, kSide)) {}

  Corner corner(int64_t row, int64_t column) const {
    const int64_t y = take_digit(row, down);
    return {row, kSide * y, kSide * column};
  }

  LOWLIGHT_INLINE Patch patch(const Features& x, Corner at) const {
    Patch found;
    for (int i = 0; i < kSpan; ++i) {
      const int64_t row = std::clamp<int64_t>(at.y + i - 1, 0, height - 1);
      const int64_t column = std::clamp<int64_t>(at.x + i - 1, 0, width - 1);
      found.rows[i] = x.at(at.n, row << input.downsample, 0);
      found.below[i] = x.at(at.n, (row << input.downsample) + input.downsample, 0);
      found.columns[i] = (column << input.downsample) * x.pixel_stride;
      found.row_inside[i] = !input.zero_padding || row == at.y + i - 1;
      found.column_inside[i] = !input.zero_padding || column == at.x + i - 1;
    }
    return found;
  }

  void read(Corner at, int tile, Matrices to) const {
    read(input.x, at, to.at(0, tile, 0));
    if (input.joined.rows) {
      read(input.joined, at, to.at(0, tile, int(input.x.channels)));
    }
  }

 private:
  void read(const Features& x, Corner at, float* matrices) const {
    const Patch from = patch(x, at);
    const int channels = int(x.channels);
    const int64_t next = x.pixel_stride;
    const bool zeros = !(from.row_inside[0] && from.row_inside[kSpan - 1] &&
                         from.column_inside[0] && from.column_inside[kSpan - 1]);
    for (int c = 0; c < channels; c += kLanes) {
      const int lanes = std::min(kLanes, channels - c);
      float* target = matrices + Matrices::offset(c);
      const auto transform = [&](auto get) LOWLIGHT_ALWAYS {
        transform_square<kSpan, kSpan>(OfInputs{}, get, [=](int i, int j, V v) LOWLIGHT_ALWAYS {
          S::store(target + (kSpan * i + j) * kGroup, v);
        });
      };
      const auto whole = [](const float* place) LOWLIGHT_ALWAYS { return S::load(place); };
      const auto part = [=](const float* place)
                            LOWLIGHT_ALWAYS { return S::load_first(place, lanes); };
      const auto plain = [&](auto load, int i, int j)
                             LOWLIGHT_ALWAYS { return load(from.rows[i] + (from.columns[j] + c)); };
      const auto pooled = [&](auto load, int i, int j) LOWLIGHT_ALWAYS {
        const int64_t left = from.columns[j] + c, right = left + next;
        return ((load(from.rows[i] + left) + load(from.rows[i] + right)) +
                (load(from.below[i] + left) + load(from.below[i] + right))) *
               0.25f;
      };
      if (zeros || (input.downsample && lanes < kLanes)) {
        transform([&](int i, int j) {
          if (!from.row_inside[i] || !from.column_inside[j]) return V{};
          return input.downsample ? pooled(part, i, j) : plain(part, i, j);
        });
      } else if (input.downsample) {
        transform([&](int i, int j) LOWLIGHT_ALWAYS { return pooled(whole, i, j); });
      } else if (lanes < kLanes) {
        transform([&](int i, int j) LOWLIGHT_ALWAYS { return plain(part, i, j); });
      } else {
        transform([&](int i, int j) LOWLIGHT_ALWAYS { return plain(whole, i, j); });
      }
    }
  }
};

}  // namespace lowlight::cpu::LOWLIGHT_ISA::winograd
