// The small matrix products that take most of a convolution's time.
#pragma once

#include <algorithm>

#include "cpu/convolution.h"
#include "cpu/kernels/simd.h"

namespace lowlight::cpu::LOWLIGHT_ISA::winograd {

using S = Simd<float>;
using V = S::Value;
constexpr int kLanes = S::kLanes;

// The sums of this many tiles by this many vectors of outputs stay in registers.
constexpr int kTilesAtOnce = kVectorBytes == 64 ? 12 : 6;
constexpr int kVectorsAtOnce = kVectorBytes == 16 && kRegisters == 32 ? 4 : 2;

// For each point, a matrix of kTiles tiles by `channels`.
struct Matrices {
  float* data;
  int channels;

  static LOWLIGHT_INLINE int offset(unsigned channel) {
    return int(channel / kGroup * kGroupFloats + channel % kGroup);
  }
  LOWLIGHT_INLINE float* at(int point, int tile, int channel) const {
    return data + point * kGroup + tile * kTileFloats + offset(unsigned(channel));
  }
  LOWLIGHT_INLINE int groups() const { return (channels + kGroup - 1) / kGroup; }
};

// Where the filters of a point for the vector of outputs from `output` on begin.
LOWLIGHT_INLINE int64_t filter_offset(Matrices from, Matrices to, int point, unsigned output) {
  return int64_t(point * to.groups() + int(output / kGroup)) * from.channels * kGroup +
         output % kGroup;
}

template <int kRows, int kVectors>
void multiply_block(const float* values, const float* filters, int inputs, float* products) {
  // Filters come from the outer caches, and are asked for this many floats ahead.
  constexpr int kAhead = 512;
  const auto place = [](int vector, int64_t group_stride) LOWLIGHT_ALWAYS {
    return vector * kLanes / kGroup * group_stride + vector * kLanes % kGroup;
  };
  const int64_t next_group = int64_t(inputs) * kGroup;
  V sums[kRows][kVectors] = {};
  const auto add = [&](int input) LOWLIGHT_ALWAYS {
    V weights[kVectors];
    LOWLIGHT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const float* source = filters + input * kGroup + place(v, next_group);
      if (v * kLanes % kGroup == 0) __builtin_prefetch(source + kAhead);
      weights[v] = S::load(source);
    }
    LOWLIGHT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const V value = S::all(values[row * kTileFloats + input]);
      LOWLIGHT_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[row][v] += value * weights[v];
    }
  };
  int left = inputs;
  for (; left >= kGroup; left -= kGroup, values += kGroupFloats, filters += kGroup * kGroup) {
    LOWLIGHT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      __builtin_prefetch(values + row * kTileFloats + kGroup);  // The next point's.
    }
    _Pragma("GCC unroll 4") for (int input = 0; input < kGroup; ++input) add(input);
  }
  LOWLIGHT_ROLLED
  for (int input = 0; input < left; ++input) add(input);
  LOWLIGHT_UNROLL
  for (int row = 0; row < kRows; ++row) {
    LOWLIGHT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      S::store(products + row * kTileFloats + place(v, kGroupFloats), sums[row][v]);
    }
  }
}

// to = from × filters for the first `tiles` tiles, one point at a time.
class Multiplier {
 public:
  Multiplier(Matrices from, const float* filters, Matrices to, int tiles)
      : from_(from),
        to_(to),
        filters_(filters),
        vectors_((to.channels + kLanes - 1) / kLanes),
        pieces_(tiles > kTilesAtOnce ? 2 : 1),
        upper_(tiles / pieces_) {
    static_assert(kTiles <= 2 * kTilesAtOnce);
    for (int piece = 0; piece < pieces_; ++piece) {
      const int rows = piece ? tiles - upper_ : upper_;
      full_[piece] = block_for(rows, kVectorsAtOnce);
      last_[piece] = block_for(rows, (vectors_ - 1) % kVectorsAtOnce + 1);
    }
  }

  int blocks_per_point() const {
    return (vectors_ + kVectorsAtOnce - 1) / kVectorsAtOnce * pieces_;
  }

  // Calls `between` before each block.
  template <class Between>
  LOWLIGHT_INLINE void operator()(int point, Between between) const {
    for (int vector = 0; vector < vectors_; vector += kVectorsAtOnce) {
      const Block* blocks = vector + kVectorsAtOnce < vectors_ ? full_ : last_;
      const int output = vector * kLanes;
      const float* filters = filters_ + filter_offset(from_, to_, point, unsigned(output));
      for (int piece = 0; piece < pieces_; ++piece) {
        between();
        const int tile = piece * upper_;
        blocks[piece](from_.at(point, tile, 0), filters, from_.channels,
                      to_.at(point, tile, output));
      }
    }
  }

 private:
  using Block = void (*)(const float*, const float*, int, float*);

  template <int kRows = kTilesAtOnce, int kVectors = kVectorsAtOnce>
  static Block block_for(int rows, int vectors) {
    if constexpr (kRows > 1) {
      if (rows < kRows) return block_for<kRows - 1, kVectors>(rows, vectors);
    }
    if constexpr (kVectors > 1) {
      if (vectors < kVectors) return block_for<kRows, kVectors - 1>(rows, vectors);
    }
    return multiply_block<kRows, kVectors>;
  }

  const Matrices from_, to_;
  const float* const filters_;
  const int vectors_, pieces_, upper_;
  Block full_[2] = {}, last_[2] = {};
};

}  // namespace lowlight::cpu::LOWLIGHT_ISA::winograd
