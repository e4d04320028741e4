// The kernels with which the engine runs networks on the CPU.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/grid.h"
#include "cpu/convolution.h"
#include "cpu/pixels.h"
#include "cpu/tape.h"

namespace lowlight::cpu {

// An N×H×W×C view of floats in which the channels of a pixel are adjacent.
struct Images {
  float* data = nullptr;
  int64_t count = 0, height = 0, width = 0, channels = 0;
  int64_t image_stride = 0, row_stride = 0, pixel_stride = 0;

  LOWLIGHT_INLINE float* at(int64_t n, int64_t y, int64_t x) const {
    return data + n * image_stride + y * row_stride + x * pixel_stride;
  }
};

// Planes of a stack, and for each result the numbers of a plane and its neighbours, in order.
struct Neighbours {
  Images planes;  // One channel, with dense rows and sides that are multiples of kCell.
  const int64_t* around;
  int reach;  // On either side.
};
constexpr int kCell = 4;

// networks/merge.py describes these two.
struct Differences {
  Neighbours from;
  const float* noise;  // A floor and a gain for each result.
  Images out, trust;
};

struct WeightedMean {
  Neighbours from;
  Images weights, mean, pairs;
};

// networks/photo_denoiser.py describes these two. Planes are listed by opponent, and then by image.
constexpr int kPhotoSamples = 12, kPhotoInputs = 19, kToldOfPlane = 6;
struct ColourHints {
  Pixels pixels;  // RGB or grey. They are mirrored on to the size of `blocks`.
  Images blocks, variances;
  const float* told;
  float scale, clipping;
};

struct ColourPlanes {
  Images changes, of_blocks, variances, changed;
};

// Denoises and tones the part from (top, left) on. networks/tones.py describes the tones.
struct PhotoOutput {
  Pixels source, pixels;      // If the second has one channel, that takes the mean of the colours.
  Images variances, changed;  // They may have no data.
  const float* mixing;        // For each image, from the planes' changes to the colours'.
  int64_t top, left;
  Slicing slicing;              // With a depth of 1, there are no tones.
  std::array<float, 2> scales;  // Of the source, and of the result.
  std::array<float, 3> black, factors;
  float leak, most_raised;
};

// The next have planes of one channel with dense rows, as methods/fluorescence has them.

// A pixel is isolated if at `most` so many within `reach` have a step of over `alike` times its
// own.
struct Isolation {
  int reach, most;
  float alike;
};

// Keeps from the denoiser what is lone or beyond the knee, or gives that back in `out`.
struct Taming {
  Images values, out;
  float outlier, knee, fully_denoised;
};

// Writes (denoised + the light that it lost) * scale + shift, for the part from (top, left) on.
struct Light {
  Images noisy, denoised, out;
  int64_t top, left;
  float most, scale, shift;
};
constexpr int kLightCell = 8;

// noise/bound.py describes it. Each row of blocks, and one beyond either end, takes kBoundRuns rows
// of `scratch`, which are kBoundSlack wider than the `report`.
constexpr int kBoundBands = 16, kBoundRuns = 36, kBoundSlack = 18;
struct Bound {
  Images noisy, denoised, report, scratch;
  float floor, gain, lone, alone, wide, largest, acted;
  std::array<float, kBoundBands> bands, variances;
};

// networks/fluorescence.py describes it. `left`, and `mean` with its cells, may have no data.
constexpr int kTold = 6, kHinted = 14, kMeanCell = 8;
struct Hints {
  Images blocks, left, mean, share, unrest, out;
  const float* told;  // kTold numbers for each image.
  std::array<float, 6> agreement;
};

// networks/estimator.py describes them. After its features, each patch has their unit.
constexpr int kPatchSide = 16, kPatchFilters = 24, kPatchFeatures = 383;
struct PatchFeatures {
  Images patches, out;
  const float *cosines, *filters, *local, *bias;
  float least_unit;
};

struct MicrographOutput {
  Images noisy, denoised;
  Pixels pixels;
  float amount, exponent, toe, shoulder, tail, exponent_beyond, share_rolled;
};

struct Inference {
  void (*conv)(const Conv&, const Share&);
  void (*gated)(const Gated&, const Share&);
  void (*row_means)(const RowMeans&, const Share&);
  void (*conv_backward)(const ConvBackward&);
  void (*differences)(const Differences&);
  void (*weighted_mean)(const WeightedMean&);
  void (*colour_hints)(const ColourHints&);
  void (*photo_output)(const PhotoOutput&);
  void (*colour_planes)(const ColourPlanes&);
  void (*convert)(const Conversion&);
  // Isolated pixels whose step from their four neighbours, squared, exceeds floor + gain * their
  // mean.
  std::vector<int64_t> (*standing_out)(const Images& planes, float floor, float gain, Isolation);
  void (*tame)(const Taming&);
  void (*untame)(const Taming&);
  void (*give_light)(const Light&);
  void (*micrograph_output)(const MicrographOutput&);
  void (*to_blocks)(const Images& planes, const Images& blocks);
  void (*from_blocks)(const Images& blocks, const Images& changes, const Images& planes);
  void (*hints)(const Hints&);
  void (*bound)(const Bound&);
  void (*patch_features)(const PatchFeatures&);
  void (*play)(const Tape&, float* memory);
};

}  // namespace lowlight::cpu
