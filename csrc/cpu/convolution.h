// The convolution of which every network is made, and the chains in which the engine runs it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/tensor.h"

namespace lowlight::cpu {

// N×H×W×C floats whose rows may lie anywhere, such as in a ring that holds a band of them.
struct Features {
  float* const* rows = nullptr;  // Those of all images, in order.
  int64_t count = 0, height = 0, width = 0, channels = 0, pixel_stride = 0;

  LOWLIGHT_INLINE float* at(int64_t n, int64_t y, int64_t x) const {
    return rows[n * height + y] + x * pixel_stride;
  }
};

// Channels are padded to groups of this many, a cache line, whatever the vector width.
constexpr int kGroup = 16;
// A thread multiplies at most this many tiles at a time.
constexpr int kTiles = 12;

LOWLIGHT_INLINE int64_t in_groups(int64_t channels) { return ceil_div(channels, kGroup) * kGroup; }

// Winograd's method turns the inputs of a square tile into this many independent matrix products.
constexpr int points_of(int side) { return (side + 2) * (side + 2); }

// A thread's transformed tiles lie as [group][tile][point][channel in the group]. The spare point
// lets products overwrite their predecessor's inputs, and staggers the tiles over the cache's sets.
constexpr int kTileFloats = (points_of(6) + 1) * kGroup, kGroupFloats = kTiles * kTileFloats;

LOWLIGHT_INLINE int64_t scratch_floats(int64_t channels) {
  return ceil_div(channels, kGroup) * kGroupFloats;
}

struct ConvInput {
  Features x, joined;  // The channels of `joined`, if any, follow a whole number of groups.
  bool zero_padding;   // Otherwise the border repeats.
  bool downsample;     // Average over 2×2 pixels first.

  LOWLIGHT_INLINE int64_t channels() const { return x.channels + joined.channels; }
};

// out = leaky_relu(convolution(x) + bias) + residual
struct Conv {
  ConvInput input;
  Features residual, out;  // `residual.rows` may be null.
  const float* filters;    // Transformed: [point][group][input][output in the group].
  const float* bias;
  float slope;    // From 0 to 1.
  bool upsample;  // Repeat the result over 2×2 pixels before the residual is added.
  int side;       // Of the tiles: 4 or 6.
};

// One thread's part of some rows of pixels or of tiles, which are numbered through all images.
struct Share {
  int64_t first_row, rows, part, parts;
  float* scratch;

  // Where the part begins among `count` items, or with `next` = 1 where it ends.
  LOWLIGHT_INLINE int64_t bound(int64_t count, int next) const {
    return count * (part + next) / parts;
  }
};

// out = x + change * gate, with one pixel in `gate` for each image.
struct Gated {
  Features x, change, gate, out;
};

// `out` is one pixel wide.
struct RowMeans {
  Features x, out;
};

// Gradients are found with tiles of this side, whose filters are cheap to transform at each step.
constexpr int kLearningSide = 4;

// Of a Conv with one input, no residual and no upsampling. Gradients are added to what is there.
struct ConvBackward {
  ConvInput input;
  Features out, out_gradient, x_gradient;  // `x_gradient.rows` may be null.
  const float* transposed_filters;         // With inputs and outputs exchanged.
  // The images are shared among `parts`, each with its own sums, so that no two threads meet.
  float *filter_gradients, *bias_gradients, *scratch;
  int64_t parts;
  float slope;
};

}  // namespace lowlight::cpu
