// The convolution's steps in reverse, each transposed. One transform of the result's gradient
// serves the gradients of both the input and the filters.
#include <algorithm>

#include "cpu/inference.h"
#include "cpu/kernels/winograd.h"
#include "cpu/parallel.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

using namespace winograd;
using SmallTiles = Tiles<kLearningSide>;

constexpr int kPoints = points_of(kLearningSide);
// A tile's gradients sum to the value at this point, which is thus the bias's gradient.
constexpr int kSumPoint = 7;

LOWLIGHT_INLINE void transpose_of_products(const V (&g)[4], V (&out)[6]) {
  const V a = g[0] + g[2], b = g[1] + g[3], c = g[0] + 4 * g[2], d = 2 * g[1] + 8 * g[3];
  out[0] = g[0];
  out[1] = a + b;
  out[2] = a - b;
  out[3] = c + d;
  out[4] = c - d;
  out[5] = g[3];
}

LOWLIGHT_INLINE void transpose_of_inputs(const V (&g)[6], V (&out)[6]) {
  const V a = g[1] + g[2], b = g[1] - g[2], c = g[3] + g[4], d = g[3] - g[4];
  out[0] = 4 * g[0];
  out[1] = 4 * (g[5] - b) - 2 * d;
  out[2] = -5 * g[0] - 4 * a - c;
  out[3] = b + 2 * d - 5 * g[5];
  out[4] = g[0] + a + c;
  out[5] = g[5];
}

void read_gradient(const ConvBackward& op, Corner at, int tile, Matrices to, float* bias) {
  const int64_t rows = op.out.height - at.y, columns = op.out.width - at.x;
  const V slope = S::all(op.slope);
  for (int c = 0; c < to.channels; c += kLanes) {
    const int lanes = std::min(kLanes, to.channels - c);
    float* target = to.at(0, tile, c);
    const auto get = [&](int i, int j) LOWLIGHT_ALWAYS {
      if (i >= rows || j >= columns) return V{};
      const V out = S::load_first(op.out.at(at.n, at.y + i, at.x + j) + c, lanes);
      const V gradient = S::load_first(op.out_gradient.at(at.n, at.y + i, at.x + j) + c, lanes);
      return out > V{} ? gradient : gradient * slope;
    };
    const auto put = [=](int i, int j, V v) { S::store(target + (6 * i + j) * kGroup, v); };
    transform_square<4, 6>(transpose_of_products, get, put);
    S::store(bias + c, S::load(bias + c) + S::load(to.at(kSumPoint, tile, c)));
  }
}

// filters += transpose(inputs) × gradients, for one point and the first `count` tiles.
template <int kInputs, int kVectors>
LOWLIGHT_INLINE void accumulate(Matrices inputs, Matrices gradients, int point, int count,
                                int input, int output, float* filters) {
  const float* values = inputs.at(point, 0, input);
  float* targets[kVectors];
  V sums[kInputs][kVectors];
  LOWLIGHT_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    targets[v] = filters + filter_offset(inputs, gradients, point, output + v * kLanes);
    targets[v] += input * kGroup;
    LOWLIGHT_UNROLL
    for (int i = 0; i < kInputs; ++i) sums[i][v] = S::load(targets[v] + i * kGroup);
  }
  for (int tile = 0; tile < count; ++tile) {
    V gradient[kVectors];
    LOWLIGHT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      gradient[v] = S::load(gradients.at(point, tile, output + v * kLanes));
    }
    LOWLIGHT_UNROLL
    for (int i = 0; i < kInputs; ++i) {
      const V value = S::all(values[tile * kTileFloats + i]);
      LOWLIGHT_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[i][v] += value * gradient[v];
    }
  }
  LOWLIGHT_UNROLL
  for (int i = 0; i < kInputs; ++i) {
    LOWLIGHT_UNROLL
    for (int v = 0; v < kVectors; ++v) S::store(targets[v] + i * kGroup, sums[i][v]);
  }
}

template <int kVectors>
void accumulate(Matrices inputs, Matrices gradients, int point, int count, int output,
                float* filters) {
  int input = 0;
  for (; input + 4 <= inputs.channels; input += 4) {
    accumulate<4, kVectors>(inputs, gradients, point, count, input, output, filters);
  }
  for (; input < inputs.channels; ++input) {
    accumulate<1, kVectors>(inputs, gradients, point, count, input, output, filters);
  }
}

// Adds each gradient to the pixel that was read for it, which also undoes padding and pooling.
template <int kShift>
void scatter(const SmallTiles& tiles, const Features& x, Corner at, int tile, Matrices from) {
  const auto to = tiles.patch(x, at);
  for (int c = 0; c < from.channels; c += kLanes) {
    const int lanes = std::min(kLanes, from.channels - c);
    const float* source = from.at(0, tile, c);
    const auto get = [=](int i, int j) { return S::load(source + (6 * i + j) * kGroup); };
    const auto put = [&](int i, int j, V value) LOWLIGHT_ALWAYS {
      if (!to.row_inside[i] || !to.column_inside[j]) return;
      LOWLIGHT_UNROLL
      for (int copy = 0; copy < 1 << 2 * kShift; ++copy) {
        float* place = (copy / 2 ? to.below : to.rows)[i] + to.columns[j] + c;
        place += copy % 2 * x.pixel_stride;
        const V before = lanes == kLanes ? S::load(place) : S::load_first(place, lanes);
        S::store_first(place, lanes, before + value * (kShift ? 0.25f : 1.f));
      }
    };
    transform_square<6, 6>(transpose_of_inputs, get, put);
  }
}

void run_part(const ConvBackward& op, int64_t part) {
  const SmallTiles tiles(op.input);
  const int64_t for_inputs = scratch_floats(op.input.x.channels);
  float* memory = op.scratch + part * (for_inputs + scratch_floats(op.out.channels));
  const Matrices inputs{memory, int(op.input.x.channels)};
  const Matrices gradients{memory + for_inputs, int(op.out.channels)};
  const int padded = gradients.groups() * kGroup, vectors = S::round_up(gradients.channels);
  float* filters = op.filter_gradients + part * kPoints * padded * inputs.channels;
  const auto start = [&](int64_t p) {
    return p * op.out.count / op.parts * tiles.down * tiles.across;
  };
  for (int64_t first = start(part), end = start(part + 1); first < end; first += kTiles) {
    const int count = int(std::min<int64_t>(kTiles, end - first));
    Corner corners[kTiles];
    for (int tile = 0; tile < count; ++tile) {
      corners[tile] = tiles.corner((first + tile) / tiles.across, (first + tile) % tiles.across);
      tiles.read(corners[tile], tile, inputs);
      read_gradient(op, corners[tile], tile, gradients, op.bias_gradients + part * padded);
    }
    const Multiplier multiply(gradients, op.transposed_filters, inputs, count);
    for (int point = 0; point < kPoints; ++point) {
      for (int output = 0; output < vectors; output += 2 * kLanes) {
        output + kLanes < vectors ? accumulate<2>(inputs, gradients, point, count, output, filters)
                                  : accumulate<1>(inputs, gradients, point, count, output, filters);
      }
      if (op.x_gradient.rows) multiply(point, [] {});
    }
    for (int tile = 0; tile < count && op.x_gradient.rows; ++tile) {
      op.input.downsample ? scatter<1>(tiles, op.x_gradient, corners[tile], tile, inputs)
                          : scatter<0>(tiles, op.x_gradient, corners[tile], tile, inputs);
    }
  }
}

}  // namespace

void conv_backward(const ConvBackward& op) {
  const int64_t cost = op.out.height * op.out.width * (op.input.x.channels + op.out.channels);
  parallel_for(op.parts, cost, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) run_part(op, part);
  });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
