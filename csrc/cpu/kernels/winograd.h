// The steps of Winograd's F(4×4, 3×3) that the convolution and its gradients share.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "core/tensor.h"
#include "cpu/inference.h"
#include "cpu/kernels/simd.h"

namespace lowlight::cpu::LOWLIGHT_ISA::winograd {

using S = Simd<float>;
using V = S::Value;
constexpr int kLanes = S::kLanes;
constexpr int kTiles = 12;
// With two vectors of outputs, this many tiles fill the registers.
constexpr int kTilesInRegisters = kVectorBytes == 64 ? 12 : 6;
constexpr int kLine = 16;  // Floats in a cache line.

struct alignas(64) Line {
  float values[kLine];
};

struct Corner {
  int64_t n, y, x;
};

LOWLIGHT_INLINE void transform_inputs(const V (&d)[6], V (&out)[6]) {
  const V a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], c = d[4] - d[2], e = d[3] - d[1];
  out[0] = 4 * (d[0] - d[2]) + c;
  out[1] = a + b;
  out[2] = a - b;
  out[3] = c + 2 * e;
  out[4] = c - 2 * e;
  out[5] = (d[5] - d[3]) - 4 * e;
}

LOWLIGHT_INLINE void transform_products(const V (&m)[6], V (&out)[4]) {
  const V a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], d = m[3] - m[4];
  out[0] = m[0] + a + c;
  out[1] = b + 2 * d;
  out[2] = a + 4 * c;
  out[3] = b + 8 * d + m[5];
}

// Applies `line` down each column of the square that `get` gives, and then along each row.
template <int kFrom, int kTo, class Line1d, class Get, class Put>
LOWLIGHT_INLINE void transform_square(Line1d line, Get get, Put put) {
  V columns[kFrom][kTo], from[kFrom];
  LOWLIGHT_UNROLL
  for (int j = 0; j < kFrom; ++j) {
    LOWLIGHT_UNROLL
    for (int i = 0; i < kFrom; ++i) from[i] = get(i, j);
    line(from, columns[j]);
  }
  LOWLIGHT_UNROLL
  for (int i = 0; i < kTo; ++i) {
    V row[kTo];
    LOWLIGHT_UNROLL
    for (int j = 0; j < kFrom; ++j) from[j] = columns[j][i];
    line(from, row);
    LOWLIGHT_UNROLL
    for (int j = 0; j < kTo; ++j) put(i, j, row[j]);
  }
}

// For each point, a matrix of kTiles tiles by `channels`.
struct Matrices {
  float* data;
  int channels, pitch;

  // `channel` is a multiple of the vector's length.
  LOWLIGHT_INLINE float* at(int point, int tile, int channel) const {
    return data + point * pitch + channel * kTiles + tile * kLanes;
  }
  LOWLIGHT_INLINE int groups() const { return (channels + kGroup - 1) / kGroup; }
};

// Returns this thread's matrices for a convolution's inputs and outputs.
inline std::pair<Matrices, Matrices> scratch(int inputs, int outputs) {
  // The odd line keeps the 36 points of a tile out of each other's cache sets.
  const auto pitch = [](int count) {
    return kTiles * int(ceil_div(count, kGroup)) * kGroup + kLine;
  };
  thread_local std::vector<Line> memory;
  const size_t lines = size_t(kPoints * (pitch(inputs) + pitch(outputs)) / kLine + 1);
  memory.resize(std::max(memory.size(), lines));
  float* data = memory.data()->values;
  return {{data + kPoints * pitch(outputs), inputs, pitch(inputs)},
          {data, outputs, pitch(outputs)}};
}

// Where the 6×6 inputs of a tile lie in images that are laid out like `x`.
struct Patch {
  float* rows[6];
  int64_t columns[6];
  bool row_inside[6], column_inside[6];

  bool inside() const {
    return row_inside[0] && row_inside[5] && column_inside[0] && column_inside[5];
  }
};

// Numbers the 4×4 tiles of a convolution's result, and reads their inputs.
struct Tiles {
  const ConvInput input;
  const int64_t height, width, across, down;

  explicit Tiles(const ConvInput& from)
      : input(from),
        height(from.x.height >> from.downsample),
        width(from.x.width >> from.downsample),
        across(ceil_div(width, 4)),
        down(ceil_div(height, 4)) {}

  int64_t tiles() const { return input.x.count * down * across; }

  Corner corner(int64_t index) const {
    const int64_t x = take_digit(index, across), y = take_digit(index, down);
    return {index, 4 * y, 4 * x};
  }

  LOWLIGHT_INLINE Patch patch(const Images& x, Corner at) const {
    Patch found;
    for (int i = 0; i < 6; ++i) {
      const int64_t row = std::clamp<int64_t>(at.y + i - 1, 0, height - 1);
      const int64_t column = std::clamp<int64_t>(at.x + i - 1, 0, width - 1);
      found.rows[i] = x.at(at.n, row << input.downsample, 0);
      found.columns[i] = (column << input.downsample) * x.pixel_stride;
      found.row_inside[i] = !input.zero_padding || row == at.y + i - 1;
      found.column_inside[i] = !input.zero_padding || column == at.x + i - 1;
    }
    return found;
  }

  void read(Corner at, int tile, Matrices to) const {
    const Images& x = input.x;
    const Patch from = patch(x, at);
    const int64_t pitch = to.pitch;
    for (int c = 0; c < to.channels; c += kLanes) {
      const int lanes = std::min(kLanes, to.channels - c);
      float* target = to.at(0, tile, c);
      const auto put = [=](int i, int j, V v) { S::store(target + (6 * i + j) * pitch, v); };
      const auto plain = [&](int i, int j) {
        return S::load_first(from.rows[i] + from.columns[j] + c, lanes);
      };
      if (from.inside() && !input.downsample) {
        transform_square<6, 6>(transform_inputs, plain, put);
        continue;
      }
      V values[6][6];
      for (int i = 0; i < 6; ++i) {
        for (int j = 0; j < 6; ++j) {
          V value = plain(i, j);
          if (input.downsample) {
            const float* top = from.rows[i] + from.columns[j] + c;
            const float* bottom = top + x.row_stride;
            value += S::load_first(top + x.pixel_stride, lanes);
            value += S::load_first(bottom, lanes) + S::load_first(bottom + x.pixel_stride, lanes);
            value *= 0.25f;
          }
          values[i][j] = from.row_inside[i] && from.column_inside[j] ? value : V{};
        }
      }
      transform_square<6, 6>(transform_inputs, [&](int i, int j) { return values[i][j]; }, put);
    }
  }
};

// Where the filters of a point for the vector of outputs from `output` on begin.
LOWLIGHT_INLINE int64_t filter_offset(Matrices from, Matrices to, int point, int output) {
  return int64_t(point * to.groups() + output / kGroup) * from.channels * kGroup + output % kGroup;
}

template <int kVectors>
void multiply(Matrices from, const float* all_filters, int point, Matrices to, int first_tile,
              int output) {
  const float* filters[kVectors];
  for (int v = 0; v < kVectors; ++v) {
    filters[v] = all_filters + filter_offset(from, to, point, output + v * kLanes);
  }
  V sums[kTilesInRegisters][kVectors] = {};
  for (int c = 0; c < from.channels; c += kLanes) {
    const float* values = from.at(point, first_tile, c);
    const int lanes = std::min(kLanes, from.channels - c);
    for (int lane = 0; lane < lanes; ++lane) {
      V weights[kVectors];
      LOWLIGHT_UNROLL
      for (int v = 0; v < kVectors; ++v) weights[v] = S::load(filters[v] + (c + lane) * kGroup);
      LOWLIGHT_UNROLL
      for (int tile = 0; tile < kTilesInRegisters; ++tile) {
        const V value = S::all(values[tile * kLanes + lane]);
        LOWLIGHT_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[tile][v] += value * weights[v];
      }
    }
  }
  LOWLIGHT_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    LOWLIGHT_UNROLL
    for (int tile = 0; tile < kTilesInRegisters; ++tile) {
      S::store(to.at(point, first_tile + tile, output + v * kLanes), sums[tile][v]);
    }
  }
}

// to = from × filters, for one point.
LOWLIGHT_INLINE void multiply(Matrices from, const float* filters, int point, Matrices to) {
  const int padded = S::round_up(to.channels);
  for (int output = 0; output < padded; output += 2 * kLanes) {
    for (int tile = 0; tile < kTiles; tile += kTilesInRegisters) {
      output + kLanes < padded ? multiply<2>(from, filters, point, to, tile, output)
                               : multiply<1>(from, filters, point, to, tile, output);
    }
  }
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA::winograd
