// The passes before and after the photo denoiser. They lay pixels out, around the maths of the ops.
#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/inference.h"
#include "cpu/kernels/pixel_rows.h"
#include "cpu/kernels/slicer.h"
#include "math/blocks.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

using S = Simd<float>;
using V = S::Value;
using math::kBlockSamples;
using math::kColours;
using math::kCorners;

// Half of kRun, so that all of a Finisher's buffers fit the first-level cache.
constexpr int kPixels = kRun / 2;

typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

// Reads a run's light, where `scale` times white is white. One channel stands for all three.
void read_light(const Pixels& from, Position at, int count, float scale, float* const* colours) {
  read_values(from, at, count, colours);
  for (int c = 0; c < from.channels; ++c) {
    for (int i = 0; i < count; i += S::kLanes) {
      S::store(colours[c] + i, math::to_light<S>(S::load(colours[c] + i) * scale));
    }
  }
  for (int64_t c = from.channels; c < kColours; ++c) std::copy_n(colours[0], count, colours[c]);
}

// Of a position that may lie outside `size` pixels.
int64_t source_of(int64_t position, int64_t size, bool mirror) {
  if (position < 0) return -position;
  return position < size ? position : mirror ? 2 * size - 2 - position : size - 1;
}

// Finishes runs of a row, which lie in one buffer for each colour.
class Finisher {
 public:
  explicit Finisher(const PhotoOutput& op) : op_(op), slicer_(op.slicing) {
    for (int c = 0; c < kColours; ++c) std::fill_n(exponents_[c], kPixels, op.exponents[c]);
  }

  void row_of_pixels(int64_t n, int64_t y, int64_t x, int count) {
    float* const light[] = {light_[0], light_[1], light_[2]};
    read_light(op_.source, {n, op_.top + y, op_.left + x}, count, op_.source_scale, light);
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
  static void interleave(const float* even, const float* odd, int count, float* __restrict row) {
    for (int i = 0; i < count; ++i) row[2 * i] = even[i], row[2 * i + 1] = odd[i];
  }

  template <int kChannels>
  static void split_channels(const Images& images, int64_t n, int64_t y, int64_t x, int count,
                             const Rows<float>& rows) {
    const float* pixel = images.at(n, y, x);
    const int64_t step = images.pixel_stride;
    int i = 0;
    for (; i + 4 <= count; i += 4, pixel += 4 * step) {
      LOWLIGHT_UNROLL
      for (int group = 0; group < kChannels; group += 4) {
        const int c = std::min(group, kChannels - 4);
        Four square[4];
        for (int k = 0; k < 4; ++k)
          square[k] = *reinterpret_cast<const Four*>(pixel + k * step + c);
        transpose(square);
        for (int k = 0; k < 4; ++k) *reinterpret_cast<Four*>(rows[c + k] + i) = square[k];
      }
    }
    for (; i < count; ++i, pixel += step) {
      for (int c = 0; c < kChannels; ++c) rows[c][i] = pixel[c];
    }
  }

  static LOWLIGHT_INLINE void transpose(Four (&v)[4]) {
    const auto low = [](Four a, Four b) { return Four{a[0], b[0], a[1], b[1]}; };
    const auto high = [](Four a, Four b) { return Four{a[2], b[2], a[3], b[3]}; };
    const Four a = low(v[0], v[2]), b = low(v[1], v[3]), c = high(v[0], v[2]), d = high(v[1], v[3]);
    v[0] = low(a, b), v[1] = high(a, b), v[2] = low(c, d), v[3] = high(c, d);
  }

  // Leaves the light of each sample in `samples_`, and the exponents at the end of `outputs_`.
  void denoise(int64_t n, int64_t y, int64_t x, int count) {
    split_channels<kBlockSamples>(op_.blocks, n, y, x, count, samples_);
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
        S::store(samples_[k] + i, math::to_light<S>(exposed));
      }
      for (int c = 0; c < kColours; ++c) {
        float* exponent = outputs_[kBlockSamples + c] + i;
        const V logarithm = S::load(exponent) * (op_.of_exponents / float(math::kLn2));
        S::store(exponent, S::bounded_exp2(logarithm) * op_.exponents[c]);
      }
    }
    for (int k = 0; k < kBlockSamples; ++k) {
      float* light = samples_[k];
      for (int i = 0; i < count; i += S::kLanes) {
        S::store(light + i, math::darken<S>(S::load(light + i), undoing));
      }
    }
  }

  void finish(int64_t n, int64_t y, int64_t x, int count, float* const (&colours)[kColours],
              int first_exponent) {
    slicer_.start(n, y, x, count);
    slicer_.tone(colours, count);
    const V one = S::all(1), least = S::all(std::numeric_limits<float>::min());
    const float scale = op_.scale;
    for (int c = 0; c < kColours; ++c) {
      float* values = colours[c];
      const float* exponents = exponents_[c] + first_exponent;
      float* logarithms = logarithms_[0];
      for (int i = 0; i < count; i += S::kLanes) {
        const V value = S::max(S::min(S::load(values + i) * scale, one), least);
        S::store(logarithms + i, S::log2_of_normal(value) * S::load(exponents + i));
      }
      for (int i = 0; i < count; i += S::kLanes) {
        const V raised = S::bounded_exp2(S::load(logarithms + i));
        S::store(values + i, S::load(values + i) > V{} ? raised : V{});
      }
    }
    for (int i = 0; i < count && op_.pixels.channels == 1; ++i) {
      colours[0][i] = (colours[0][i] + colours[1][i] + colours[2][i]) / kColours;
    }
    write_values(colours, count, op_.pixels, {n, y, x});
  }

  const PhotoOutput& op_;
  Slicer<float> slicer_;
  Rows<float> logarithms_{1, kPixels};
  Rows<float> samples_{kBlockSamples, kPixels / 2 + 1}, outputs_{kPhotoOutputs, kPixels / 2 + 1};
  Rows<float> light_{kColours, kPixels + 2}, exponents_{kColours, kPixels + 2};
};

}  // namespace

void photo_input(const PhotoInput& op) {
  const Pixels& pixels = op.pixels;
  const Images& blocks = op.blocks;
  const int width = int(pixels.width), padded = int(2 * blocks.width);
  const int64_t rimmed_height = pixels.height + 2 * op.rim, rimmed_width = width + 2 * op.rim;
  const bool mirror = blocks.height < rimmed_height && blocks.width < rimmed_width;
  // The rim is mirrored first, and then what fills the last blocks.
  const auto source = [&](int64_t position, int64_t size) {
    return source_of(source_of(position, size + 2 * op.rim, mirror) - op.rim, size, true);
  };
  parallel_for(blocks.count * blocks.height, 6 * padded, [&](int64_t begin, int64_t end) {
    const Rows<float> rows(2 * kColours, padded);
    const V gain = S::all(op.gain), spread = S::all(op.spread), centre = S::all(op.centre);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t n = index / blocks.height, y = index % blocks.height;
      for (int half = 0; half < 2; ++half) {
        float* const colours[] = {rows[half] + op.rim, rows[2 + half] + op.rim,
                                  rows[4 + half] + op.rim};
        read_light(pixels, {n, source(2 * y + half, pixels.height), 0}, width, op.scale, colours);
        for (float* row : colours) {
          for (int i = 0; i < width; i += S::kLanes) {
            const V light = math::brighten<S>(S::load(row + i), gain);
            S::store(row + i, math::from_light<S>(light) * spread - centre);
          }
          for (int x = 0; x < op.rim; ++x) row[x - op.rim] = row[source(x, width)];
          for (int x = op.rim + width; x < padded; ++x) row[x - op.rim] = row[source(x, width)];
        }
      }
      float* block = blocks.at(n, y, 0);
      for (int x = 0; x < padded; x += 2, block += blocks.pixel_stride) {
        LOWLIGHT_UNROLL
        for (int row = 0; row < 2 * kColours; ++row)
          memcpy(block + 2 * row, rows[row] + x, 2 * sizeof(float));
        memcpy(block + kBlockSamples, op.conditioning, sizeof op.conditioning);
      }
    }
  });
}

// Gives the colours of a neutral block the mean of their changes, and of their exponents.
void keep_grey(const Images& blocks, const Images& outputs) {
  parallel_for(blocks.count * blocks.height, 4 * blocks.width, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      for (int64_t x = 0; x < blocks.width; ++x) {
        const int64_t n = index / blocks.height, y = index % blocks.height;
        const float* samples = blocks.at(n, y, x);
        if (!std::equal(samples, samples + 2 * kCorners, samples + kCorners)) continue;
        Four* changes = reinterpret_cast<Four*>(outputs.at(n, y, x));
        changes[0] = changes[1] = changes[2] = (changes[0] + changes[1] + changes[2]) / kColours;
        float* exponents = outputs.at(n, y, x) + kBlockSamples;
        std::fill_n(exponents, kColours, (exponents[0] + exponents[1] + exponents[2]) / kColours);
      }
    }
  });
}

void photo_output(const PhotoOutput& op) {
  const Pixels& pixels = op.pixels;
  const bool blocks = op.outputs.data != nullptr;
  const int64_t first = blocks ? op.top / 2 : 0;
  const int64_t rows = blocks ? (op.top + pixels.height + 1) / 2 - first : pixels.height;
  parallel_for(pixels.count * rows, 6 * pixels.width, [&](int64_t begin, int64_t end) {
    Finisher finisher(op);
    // A run's place in the grid is worked out once for all the rows below it.
    for (int64_t x = 0; x < pixels.width; x += kPixels) {
      const int count = int(std::min<int64_t>(pixels.width - x, kPixels));
      for (int64_t index = begin; index < end; ++index) {
        const int64_t n = index / rows, y = first + index % rows;
        blocks ? finisher.row_of_blocks(n, y, x, count) : finisher.row_of_pixels(n, y, x, count);
      }
    }
  });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
