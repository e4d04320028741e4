// The passes before and after the photo denoiser. networks/photo_denoiser.py and networks/tones.py
// have them in torch.
#include <algorithm>
#include <cmath>

#include "cpu/inference.h"
#include "cpu/kernels/pixel_rows.h"
#include "cpu/kernels/slicer.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

using S = Simd<float>;
using V = S::Value;
using math::kColours;

// Half of kRun, so that all of a Finisher's buffers fit the first-level cache.
constexpr int kPixels = kRun / 2;
// Of sRGB.
constexpr float kKnee = 0.04045f, kSlope = 12.92f, kOffset = 0.055f, kPower = 2.4f;
constexpr float kLog2OfKneeLight = -8.3192507f;

LOWLIGHT_INLINE V unit(V x) { return S::min(S::max(x, V{}), S::all(1)); }

LOWLIGHT_INLINE V log2_of_light(V pixel) {
  const auto curved = pixel > S::all(kKnee);
  const V linear = S::max(pixel * (1 / kSlope), S::all(1e-20f));
  const V logarithm = S::log2_of_normal(curved ? (pixel + kOffset) * (1 / (1 + kOffset)) : linear);
  return curved ? logarithm * kPower : logarithm;
}

LOWLIGHT_INLINE V pixel_of_log2(V light) {
  const auto curved = light > S::all(kLog2OfKneeLight);
  const V power = S::bounded_exp2(curved ? light * (1 / kPower) : light);
  return curved ? power * (1 + kOffset) - kOffset : power * kSlope;
}

// Reads a run, where `scale` times white is white. One channel stands for all three.
void read_colours(const Pixels& from, Position at, int count, float scale, float* const* colours) {
  read_values(from, at, count, colours);
  for (int c = 0; c < from.channels; ++c) {
    for (int i = 0; i < count; i += S::kLanes) {
      S::store(colours[c] + i, unit(S::load(colours[c] + i) * scale));
    }
  }
  for (int64_t c = from.channels; c < kColours; ++c) std::copy_n(colours[0], count, colours[c]);
}

// Makes a row of the denoiser's blocks at a time.
class BlockRows {
 public:
  explicit BlockRows(const ColourHints& op)
      : op_(op),
        across_(int(op.blocks.width)),
        mirror_(op.blocks.height < op.pixels.height && across_ < op.pixels.width),
        pixels_(2 * kColours, 2 * across_),
        means_(kColours, across_),
        hints_(kHints + kColours, across_) {}

  void make(int64_t n, int64_t y) {
    read(n, y);
    hint(op_.told + n * kColours * kToldOfPlane);
    for (int x = 0; x < across_; ++x) {
      float *block = op_.blocks.at(n, y, x), *variances = op_.variances.at(n, y, x);
      for (int row = 0; row < 2 * kColours; ++row) {
        memcpy(block + 2 * row, pixels_[row] + 2 * x, 2 * sizeof(float));
      }
      for (int k = 0; k < kHints; ++k) block[kPhotoSamples + k] = hints_[k][x];
      for (int p = 0; p < kColours; ++p) variances[p] = hints_[kHints + p][x];
    }
  }

 private:
  static constexpr int kHints = kPhotoInputs - kPhotoSamples;

  int64_t source_of(int64_t position, int64_t size) const {
    return position < size ? position : mirror_ ? 2 * size - 2 - position : size - 1;
  }

  // Leaves two rows of each opponent plane, and each colour's mean in each block.
  void read(int64_t n, int64_t y) {
    const int width = int(op_.pixels.width);
    for (int half = 0; half < 2; ++half) {
      float* const rows[] = {pixels_[half], pixels_[2 + half], pixels_[4 + half]};
      const Position at{n, source_of(2 * y + half, op_.pixels.height), 0};
      read_colours(op_.pixels, at, width, op_.scale, rows);
      for (int c = 0; c < kColours; ++c) {
        float* __restrict row = rows[c], * __restrict means = means_[c];
        for (int x = width; x < 2 * across_; ++x) row[x] = row[source_of(x, width)];
        if (!half) std::fill_n(means, across_, 0.f);
        for (int x = 0; x < across_; ++x) means[x] += (row[2 * x] + row[2 * x + 1]) / 4;
      }
      for (int i = 0; i < 2 * across_; i += S::kLanes) {
        const V red = S::load(rows[0] + i), green = S::load(rows[1] + i);
        const V blue = S::load(rows[2] + i);
        S::store(rows[0] + i, (red + green + blue) * (1 / std::sqrt(3.f)));
        S::store(rows[1] + i, ((red - green) + (blue - green)) * (1 / std::sqrt(6.f)));
        S::store(rows[2] + i, (red - blue) * (1 / std::sqrt(2.f)));
      }
    }
  }

  void hint(const float* told) {
    for (int i = 0; i < across_; i += S::kLanes) {
      V read{}, shot{}, darkest = S::all(1);
      for (int c = 0; c < kColours; ++c) {
        const V level = S::load(means_[c] + i);
        const V base = (S::max(level, S::all(kKnee)) + kOffset) * (1 / (1 + kOffset));
        const V lower = S::positive_power(base, S::all(kPower - 1));
        const V light = level > S::all(kKnee) ? lower * base : level * (1 / kSlope);
        const V flatness = ((1 + kOffset) / kPower) / lower,
                part = flatness * flatness * (1.f / kColours);
        read += part, shot += part * light, darkest = S::min(darkest, level);
      }
      V deviations[kColours];
      for (int p = 0; p < kColours; ++p) {
        const float* own = told + p * kToldOfPlane;
        const V variance = own[0] + own[1] * read + own[2] * shot;
        S::store(hints_[kHints + p] + i, variance);
        deviations[p] = S::sqrt(variance);
      }
      for (int k = 0; k < 3; ++k) {
        const auto part = [&](int p) { return deviations[p] * told[p * kToldOfPlane + 3 + k]; };
        S::store(hints_[k] + i, part(0));
        S::store(hints_[3 + k] + i, (part(1) + part(2)) * 0.5f);
      }
      const V deviation = (deviations[0] + deviations[1] + deviations[2]) * (1.f / kColours);
      S::store(hints_[6] + i, S::max(deviation - darkest * (1 / op_.clipping), V{}));
    }
  }

  const ColourHints& op_;
  int across_;
  bool mirror_;
  Rows<float> pixels_, means_, hints_;  // The last end with the planes' variances.
};

// Finishes runs of a row, which lie in one buffer for each colour.
class Finisher {
 public:
  explicit Finisher(const PhotoOutput& op) : op_(op), slicer_(op.slicing) {}

  void finish(int64_t n, int64_t y, int64_t x, int count) {
    float* const colours[] = {colours_[0], colours_[1], colours_[2]};
    read_colours(op_.source, {n, op_.top + y, op_.left + x}, count, op_.scales[0], colours);
    if (op_.changed.data) denoise(n, op_.top + y, op_.left + x, count);
    if (op_.slicing.depth > 1) {
      level(count);
      slicer_.start(n, y, x, count);
      slicer_.slice(sliced_[0], count, {sliced_[1], sliced_[2]});
      tone(count);
    }
    for (int i = 0; i < count && (op_.pixels.channels == 1 || op_.scales[1] != 1); ++i) {
      for (float* colour : colours) colour[i] *= op_.scales[1];
      if (op_.pixels.channels == 1)
        colours[0][i] = (colours[0][i] + colours[1][i] + colours[2][i]) / 3;
    }
    write_values(colours, count, op_.pixels, {n, y, x});
  }

 private:
  void denoise(int64_t n, int64_t y, int64_t x, int count) {
    const float* mixing = op_.mixing + n * kColours * kColours;
    for (int i = 0; i < count; i += S::kLanes) {
      const int lanes = std::min(count - i, S::kLanes);
      V changes[kColours];
      for (int p = 0; p < kColours; ++p) {
        const int64_t plane = p * op_.source.count + n;
        changes[p] = S::load_first(op_.changed.at(plane, y, 0) + x + i, lanes) -
                     S::load_first(op_.variances.at(plane, y, 0) + x + i, lanes);
      }
      for (int c = 0; c < kColours; ++c) {
        V value = S::load(colours_[c] + i);
        for (int p = 0; p < kColours; ++p) value += changes[p] * mixing[c * kColours + p];
        S::store(colours_[c] + i, unit(value));
      }
    }
  }

  // Also finds where the brightest colour lies among the nodes.
  void level(int count) {
    float* guide = sliced_[0];
    for (int c = 0; c < kColours; ++c) {
      const float black = op_.black[size_t(c)], factor = op_.factors[size_t(c)];
      const float stretch = 1 / (1 - black), leak = op_.leak, most = op_.most_raised;
      float* values = colours_[c];
      for (int i = 0; i < count; i += S::kLanes) {
        const V given = S::load(values + i),
                above = S::min(S::max((given - black) * stretch, given * leak), given * most);
        const V value = factor == 1 ? above : above * factor / (1 + (factor - 1) * above);
        S::store(values + i, value);
        S::store(guide + i, c ? S::max(S::load(guide + i), value) : value);
      }
    }
    const float intervals = float(op_.slicing.depth - 1);
    for (int i = 0; i < count; ++i) {
      const float scaled = guide[i] * intervals * intervals, node = float(int(std::sqrt(scaled)));
      guide[i] = (node + (scaled - node * node) / (2 * node + 1)) * (1 / intervals);
    }
  }

  // In short loops, of which the processor can overlap more rounds.
  void tone(int count) {
    float* const logs[] = {logs_[0], logs_[1], logs_[2], sliced_[1]};
    for (int row = 0; row <= kColours; ++row) {
      const float* values = row < kColours ? colours_[row] : sliced_[1];
      for (int i = 0; i < count; i += S::kLanes)
        S::store(logs[row] + i, log2_of_light(S::load(values + i)));
    }
    const float* saturations = sliced_[2];
    for (int i = 0; i < count; i += S::kLanes) {
      const V own[] = {S::load(logs[0] + i), S::load(logs[1] + i), S::load(logs[2] + i)};
      const V brightest = S::max(S::max(own[0], own[1]), own[2]);
      const V level = S::load(logs[3] + i), saturation = S::load(saturations + i);
      for (int c = 0; c < kColours; ++c)
        S::store(logs[c] + i, level + saturation * (own[c] - brightest));
    }
    for (int c = 0; c < kColours; ++c) {
      float* values = colours_[c];
      for (int i = 0; i < count; i += S::kLanes) {
        const V result = S::min(pixel_of_log2(S::load(logs[c] + i)), S::all(1));
        S::store(values + i, S::load(values + i) > V{} ? result : V{});
      }
    }
  }

  const PhotoOutput& op_;
  Slicer<float> slicer_;
  Rows<float> colours_{kColours, kPixels}, logs_{kColours, kPixels}, sliced_{3, kPixels};
};

}  // namespace

void colour_hints(const ColourHints& op) {
  const Images& blocks = op.blocks;
  parallel_for(blocks.count * blocks.height, 12 * blocks.width, [&](int64_t begin, int64_t end) {
    BlockRows rows(op);
    for (int64_t row = begin; row < end; ++row) rows.make(row / blocks.height, row % blocks.height);
  });
}

void colour_planes(const ColourPlanes& op) {
  const Images& from = op.changes;
  parallel_for(from.count * from.height, 12 * from.width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t n = row / from.height, y = row % from.height;
      for (int part = 0; part < 2 * kColours; ++part) {
        const int64_t p = part / 2, plane = p * from.count + n, line = 2 * y + part % 2;
        float *variances = op.variances.at(plane, line, 0),
              *changed = op.changed.at(plane, line, 0);
        const float *of_block = op.of_blocks.at(n, y, 0) + p, *change = from.at(n, y, 0) + 2 * part;
        for (int64_t x = 0; x < from.width; ++x) {
          const float variance = of_block[x * op.of_blocks.pixel_stride];
          const float first = change[x * from.pixel_stride],
                      second = change[x * from.pixel_stride + 1];
          variances[2 * x] = variances[2 * x + 1] = variance;
          changed[2 * x] = variance + first, changed[2 * x + 1] = variance + second;
        }
      }
    }
  });
}

void photo_output(const PhotoOutput& op) {
  const Pixels& pixels = op.pixels;
  parallel_for(pixels.count * pixels.height, 6 * pixels.width, [&](int64_t begin, int64_t end) {
    Finisher finisher(op);
    // A run's place in the grid is worked out once for all the rows below it.
    for (int64_t x = 0; x < pixels.width; x += kPixels) {
      const int count = int(std::min<int64_t>(pixels.width - x, kPixels));
      for (int64_t row = begin; row < end; ++row) {
        finisher.finish(row / pixels.height, row % pixels.height, x, count);
      }
    }
  });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
