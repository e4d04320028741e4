// The kernels with which the engine runs networks on the CPU.
#pragma once

#include <cstdint>

#include "core/grid.h"
#include "cpu/convolution.h"

namespace lowlight::cpu {

enum class Sample { kUint8, kUint16, kFloat32 };

// An N×H×W×C view in which the channels of a pixel are adjacent.
struct Images {
  void* data = nullptr;
  Sample sample = Sample::kFloat32;
  int64_t count = 0, height = 0, width = 0, channels = 0;
  int64_t image_stride = 0, row_stride = 0, pixel_stride = 0;  // In samples.

  template <class T = float>
  T* at(int64_t n, int64_t y, int64_t x) const {
    return static_cast<T*>(data) + n * image_stride + y * row_stride + x * pixel_stride;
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

// The photo denoiser's pixels: a 2×2 block, and then two channels of conditioning or three log
// exponents. It sees spread * pixel - centre.
constexpr int kPhotoInputs = 14, kPhotoOutputs = 15;

// Exposes RGB pixels, mirrors a rim round them and on to the size of `blocks`, and adds the rest.
struct PhotoInput {
  Images pixels, blocks;
  int rim;
  float scale, gain, spread, centre, conditioning[2];
};

// Writes (scale * tone_grid(denoised)) ** exponents, for the part of `source` from (top, left) on.
struct PhotoOutput {
  Images source, outputs, pixels;  // Without the denoiser's `outputs`, `source` is RGB pixels.
  int64_t top, left;
  Slicing slicing;
  float scale, exponents[3];
  float source_scale;          // For RGB pixels.
  float gain, spread, centre;  // For blocks, as they were made.
  float of_changes, of_exponents;
};

struct Inference {
  void (*conv)(const Conv&, const Share&);
  void (*gated)(const Gated&, const Share&);
  void (*row_means)(const RowMeans&, const Share&);
  void (*conv_backward)(const ConvBackward&);
  void (*differences)(const Differences&);
  void (*weighted_mean)(const WeightedMean&);
  void (*photo_input)(const PhotoInput&);
  void (*photo_output)(const PhotoOutput&);
};

}  // namespace lowlight::cpu
