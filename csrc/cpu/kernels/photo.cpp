// The passes before and after the photo denoiser. They lay pixels out, around the maths of the ops.
#include <algorithm>
#include <cmath>

#include "cpu/inference.h"
#include "cpu/kernels/slicer.h"
#include "math/blocks.h"
#include "math/power_map.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

using S = Simd<float>;
using V = S::Value;
using math::kBlockSamples;
using math::kColours;
using math::kCorners;

// Calls `body(T{}, white)` for the type of the samples.
template <class Body>
void with_sample_type(Sample sample, Body body) {
  if (sample == Sample::kUint8) return body(uint8_t{}, 255.f);
  if (sample == Sample::kUint16) return body(uint16_t{}, 65535.f);
  body(float{}, 1.f);
}

// Of a position that may lie outside `size` pixels.
int64_t source_of(int64_t position, int64_t size, bool mirror) {
  if (position < 0) return -position;
  return position < size ? position : mirror ? 2 * size - 2 - position : size - 1;
}

// Finishes runs of a row, which lie in one buffer for each colour.
class Finisher {
 public:
  explicit Finisher(const PhotoOutput& op) : op_(op), slicer_(op.slicing) {}

  void row_of_pixels(int64_t n, int64_t y, int64_t x, int count) {
    float* const light[] = {light_[0], light_[1], light_[2]};
    with_sample_type(op_.source.sample, [&](auto type, float white) {
      const auto* source = op_.source.at<decltype(type)>(n, op_.top + y, op_.left + x);
      split_colours(source, op_.source_scale / white, count, light[0], light[1], light[2]);
    });
    for (int c = 0; c < kColours; ++c) {
      for (int i = 0; i < count; i += S::kLanes) {
        S::store(light[c] + i, math::to_light<S>(S::load(light[c] + i)));
      }
      std::fill_n(exponents_[c], count, op_.exponents[c]);
    }
    finish(n, y, x, count, light, 0);
  }

  // Both rows of the blocks in row `block_row`, as far as they are wanted.
  void row_of_blocks(int64_t n, int64_t block_row, int64_t x, int count) {
    const int odd = int((op_.left + x) % 2), blocks = (odd + count + 1) / 2;
    denoise(n, block_row, (op_.left + x) / 2, blocks);
    for (int c = 0; c < kColours; ++c) {
      interleave(outputs_[kBlockSamples + c], outputs_[kBlockSamples + c], blocks, exponents_[c]);
    }
    for (int half = 0; half < 2; ++half) {
      const int64_t y = 2 * block_row + half - op_.top;
      if (y < 0 || y >= op_.pixels.height) continue;
      for (int c = 0; c < kColours; ++c) {
        const int corner = kCorners * c + 2 * half;
        interleave(samples_[corner], samples_[corner + 1], blocks, light_[c]);
      }
      finish(n, y, x, count, {light_[0] + odd, light_[1] + odd, light_[2] + odd}, odd);
    }
  }

 private:
  template <class T>
  static void split_colours(const T* __restrict pixels, float factor, int count,
                            float* __restrict red, float* __restrict green,
                            float* __restrict blue) {
    for (int i = 0; i < count; ++i) {
      red[i] = float(pixels[3 * i]) * factor;
      green[i] = float(pixels[3 * i + 1]) * factor;
      blue[i] = float(pixels[3 * i + 2]) * factor;
    }
  }

  template <class T>
  static void join_colours(const float* __restrict red, const float* __restrict green,
                           const float* __restrict blue, float white, int count,
                           T* __restrict pixels) {
    const auto stored = [white](float value) {
      return std::is_integral_v<T> ? T(int(value * white + 0.5f)) : T(value);
    };
    for (int i = 0; i < count; ++i) {
      pixels[3 * i] = stored(red[i]);
      pixels[3 * i + 1] = stored(green[i]);
      pixels[3 * i + 2] = stored(blue[i]);
    }
  }

  static void interleave(const float* even, const float* odd, int count, float* __restrict row) {
    for (int i = 0; i < count; ++i) row[2 * i] = even[i], row[2 * i + 1] = odd[i];
  }

  template <int kChannels>
  static void split_channels(const Images& images, int64_t n, int64_t y, int64_t x, int count,
                             const Rows<float>& rows) {
    const float* pixel = images.at(n, y, x);
    for (int i = 0; i < count; ++i, pixel += images.pixel_stride) {
      LOWLIGHT_UNROLL
      for (int c = 0; c < kChannels; ++c) rows[c][i] = pixel[c];
    }
  }

  // Leaves the light of each sample in `samples_`, and the exponents at the end of `outputs_`.
  void denoise(int64_t n, int64_t y, int64_t x, int count) {
    split_channels<kBlockSamples>(op_.source, n, y, x, count, samples_);
    split_channels<kPhotoOutputs>(op_.outputs, n, y, x, count, outputs_);
    const V undoing = S::all(1 / op_.gain);
    for (int i = 0; i < count; i += S::kLanes) {
      V samples[kBlockSamples], changes[kBlockSamples];
      for (int k = 0; k < kBlockSamples; ++k) {
        samples[k] = S::load(samples_[k] + i), changes[k] = S::load(outputs_[k] + i);
      }
      math::without_pattern(changes, samples);
      for (int k = 0; k < kBlockSamples; ++k) {
        const V exposed =
            (samples[k] + op_.centre) * (1 / op_.spread) + changes[k] * op_.of_changes;
        S::store(samples_[k] + i, math::darken<S>(math::to_light<S>(exposed), undoing));
      }
      for (int c = 0; c < kColours; ++c) {
        float* exponent = outputs_[kBlockSamples + c] + i;
        const V logarithm = S::load(exponent) * (op_.of_exponents / float(math::kLn2));
        S::store(exponent, S::exp2(logarithm) * op_.exponents[c]);
      }
    }
  }

  void finish(int64_t n, int64_t y, int64_t x, int count, float* const (&colours)[kColours],
              int first_exponent) {
    slicer_.start(n, y, x, count);
    slicer_.tone(colours, count);
    for (int c = 0; c < kColours; ++c) {
      for (int i = 0; i < count; i += S::kLanes) {
        const V value = math::clamp_to_unit<S>(S::load(colours[c] + i) * op_.scale);
        const V exponent = S::load(exponents_[c] + first_exponent + i);
        S::store(colours[c] + i, math::Power<S>(value, exponent, V{}).value());
      }
    }
    with_sample_type(op_.pixels.sample, [&](auto type, float white) {
      auto* target = op_.pixels.at<decltype(type)>(n, y, x);
      join_colours(colours[0], colours[1], colours[2], white, count, target);
    });
  }

  const PhotoOutput& op_;
  Slicer<float> slicer_;
  Rows<float> samples_{kBlockSamples, kRun / 2 + 1}, outputs_{kPhotoOutputs, kRun / 2 + 1};
  Rows<float> light_{kColours, kRun + 2}, exponents_{kColours, kRun + 2};
};

}  // namespace

void photo_input(const PhotoInput& op) {
  const Images &pixels = op.pixels, &blocks = op.blocks;
  const int width = int(pixels.width), padded = int(2 * blocks.width);
  const int64_t rimmed_height = pixels.height + 2 * op.rim, rimmed_width = width + 2 * op.rim;
  const bool mirror = blocks.height < rimmed_height && blocks.width < rimmed_width;
  // The rim is mirrored first, and then what fills the last blocks.
  const auto source = [&](int64_t position, int64_t size) {
    return source_of(source_of(position, size + 2 * op.rim, mirror) - op.rim, size, true);
  };
  parallel_for(blocks.count * blocks.height, 6 * padded, [&](int64_t begin, int64_t end) {
    const Rows<float> rows(2, 3 * padded);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t n = index / blocks.height, y = index % blocks.height;
      for (int half = 0; half < 2; ++half) {
        float* row = rows[half] + 3 * op.rim;
        with_sample_type(pixels.sample, [&](auto type, float white) {
          const auto* from = pixels.at<decltype(type)>(n, source(2 * y + half, pixels.height), 0);
          for (int i = 0; i < 3 * width; ++i) row[i] = float(from[i]) * (op.scale / white);
        });
        for (int i = 0; i < 3 * width; i += S::kLanes) {
          const V light = math::brighten<S>(math::to_light<S>(S::load(row + i)), S::all(op.gain));
          S::store(row + i, math::from_light<S>(light) * op.spread - op.centre);
        }
        const auto fill = [&](int x) {
          std::copy_n(row + 3 * source(x, width), 3, rows[half] + 3 * x);
        };
        for (int x = 0; x < op.rim; ++x) fill(x);
        for (int x = op.rim + width; x < padded; ++x) fill(x);
      }
      const float *upper = rows[0], *lower = rows[1];
      for (int64_t x = 0; x < blocks.width; ++x, upper += 6, lower += 6) {
        float* block = blocks.at(n, y, x);
        for (int c = 0; c < kColours; ++c) {
          const float square[] = {upper[c], upper[3 + c], lower[c], lower[3 + c]};
          std::copy_n(square, kCorners, block + kCorners * c);
        }
        std::copy_n(op.conditioning, 2, block + kBlockSamples);
      }
    }
  });
}

void photo_output(const PhotoOutput& op) {
  const Images& pixels = op.pixels;
  const bool blocks = op.outputs.data != nullptr;
  const int64_t first = blocks ? op.top / 2 : 0;
  const int64_t rows = blocks ? (op.top + pixels.height + 1) / 2 - first : pixels.height;
  parallel_for(pixels.count * rows, 6 * pixels.width, [&](int64_t begin, int64_t end) {
    Finisher finisher(op);
    // A run's place in the grid is worked out once for all the rows below it.
    for (int64_t x = 0; x < pixels.width; x += kRun) {
      const int count = int(std::min<int64_t>(pixels.width - x, kRun));
      for (int64_t index = begin; index < end; ++index) {
        const int64_t n = index / rows, y = first + index % rows;
        blocks ? finisher.row_of_blocks(n, y, x, count) : finisher.row_of_pixels(n, y, x, count);
      }
    }
  });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
