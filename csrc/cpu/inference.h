// The kernels with which the engine runs networks on the CPU.
#pragma once

#include <cstdint>

#include "core/grid.h"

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

// Winograd's F(4×4, 3×3) turns a 6×6 patch into as many independent matrix products.
constexpr int kPoints = 36;
// Filters and biases are padded to groups of this many outputs, whatever the vector width.
constexpr int kGroup = 16;

struct ConvInput {
  Images x;
  bool zero_padding;  // Otherwise the border repeats.
  bool downsample;    // Average over 2×2 pixels first.
};

// out = leaky_relu(convolution(x) + bias) + residual
struct Conv {
  ConvInput input;
  Images residual, out;  // `residual.data` may be null.
  const float* filters;  // Transformed: [point][group][input][output in the group].
  const float* bias;
  float slope;
  bool upsample;  // Repeat the result over 2×2 pixels before the residual is added.
};

// Of a Conv with no residual and no upsampling. The gradients are added to what is there.
struct ConvBackward {
  ConvInput input;
  Images out, out_gradient, x_gradient;  // `x_gradient.data` may be null.
  const float* transposed_filters;       // With inputs and outputs exchanged.
  // The images are shared among `parts`, each with its own sums, so that no two threads meet.
  float *filter_gradients, *bias_gradients;
  int64_t parts;
  float slope;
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
  void (*conv)(const Conv&);
  void (*conv_backward)(const ConvBackward&);
  void (*differences)(const Differences&);
  void (*weighted_mean)(const WeightedMean&);
  void (*photo_input)(const PhotoInput&);
  void (*photo_output)(const PhotoOutput&);
};

}  // namespace lowlight::cpu
