// The passes before and after the photo network. models/photo.py has the same in plain torch.
#include <algorithm>
#include <cmath>

#include "cpu/inference.h"
#include "cpu/kernels/rows.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

using S = Simd<float>;
using V = S::Value;
constexpr float kToe = 0.08f, kHighlightShare = 0.2f;
// The network sees kSpread * pixel - kCentre.
constexpr float kSpread = 4, kCentre = 1.5f;

LOWLIGHT_INLINE V unit(V x) {
  x = x > V{} ? x : V{};
  return x < S::all(1) ? x : S::all(1);
}

LOWLIGHT_INLINE V to_light(V pixels) {
  pixels = unit(pixels);
  return pixels * (pixels + kToe) * (1 / (1 + kToe));
}

LOWLIGHT_INLINE V from_light(V light) {
  const V scaled = light * (1 + kToe);
  return scaled / (S::sqrt(scaled + kToe * kToe / 4) + kToe / 2);
}

LOWLIGHT_INLINE V expose(V light, float gain) {
  const V shoulder = gain * light / (1 + (gain - 1) * light);
  return shoulder + (light - shoulder) * kHighlightShare;
}

LOWLIGHT_INLINE V unexpose(V light, float gain) {
  const V b = gain - (gain - 1) * (kHighlightShare + light);
  return 2 * light / (b + S::sqrt(b * b + 4 * kHighlightShare * (gain - 1) * light));
}

// One colour of a block.
typedef float Square __attribute__((vector_size(16), aligned(4), may_alias));

LOWLIGHT_INLINE Square mean(Square x) {
  x += Square{x[1], x[0], x[3], x[2]};
  return (x + Square{x[2], x[3], x[0], x[1]}) * 0.25f;
}

LOWLIGHT_INLINE void without_pattern(const float* changes, const float* block, float* limited) {
  Square spread{};
  LOWLIGHT_UNROLL
  for (int c = 0; c < 3; ++c) {
    const Square values = reinterpret_cast<const Square*>(block)[c], detail = values - mean(values);
    spread += detail > -detail ? detail : -detail;
  }
  const Square most = 2 * mean(spread);
  LOWLIGHT_UNROLL
  for (int c = 0; c < 3; ++c) {
    const Square change = reinterpret_cast<const Square*>(changes)[c], common = mean(change);
    const Square detail = change - common < most ? change - common : most;
    reinterpret_cast<Square*>(limited)[c] = common + (detail > -most ? detail : -most);
  }
}

// Calls `body(T{}, white)` for the type of the samples.
template <class Body>
void with_sample_type(Sample sample, Body body) {
  if (sample == Sample::kUint8) return body(uint8_t{}, 255.f);
  if (sample == Sample::kUint16) return body(uint16_t{}, 65535.f);
  body(float{}, 1.f);
}

// Of a position that may lie past the end of `size` pixels.
int64_t source_of(int64_t position, int64_t size, bool mirror) {
  return position < size ? position : mirror ? 2 * size - 2 - position : size - 1;
}

}  // namespace

void photo_input(const PhotoInput& op) {
  const Images &pixels = op.pixels, &blocks = op.blocks;
  const int width = int(pixels.width), padded = int(2 * blocks.width);
  const bool mirror = blocks.height < pixels.height && blocks.width < pixels.width;
  parallel_for(blocks.count * blocks.height, 6 * padded, [&](int64_t begin, int64_t end) {
    const Rows<float> rows(2, 3 * padded);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t n = index / blocks.height, y = index % blocks.height;
      for (int half = 0; half < 2; ++half) {
        float* row = rows[half];
        with_sample_type(pixels.sample, [&](auto type, float white) {
          const int64_t from = source_of(2 * y + half, pixels.height, mirror);
          const auto* source = pixels.at<decltype(type)>(n, from, 0);
          for (int i = 0; i < 3 * width; ++i) row[i] = float(source[i]) / white;
        });
        for (int i = 0; i < 3 * width; i += S::kLanes) {
          const V light = expose(to_light(S::load(row + i) * op.scale), op.gain);
          S::store(row + i, from_light(light) * kSpread - kCentre);
        }
        for (int x = width; x < padded; ++x) {
          std::copy_n(row + 3 * source_of(x, width, mirror), 3, row + 3 * x);
        }
      }
      const float *upper = rows[0], *lower = rows[1];
      for (int64_t x = 0; x < blocks.width; ++x, upper += 6, lower += 6) {
        float* block = blocks.at(n, y, x);
        for (int c = 0; c < 3; ++c) {
          const float square[] = {upper[c], upper[3 + c], lower[c], lower[3 + c]};
          std::copy_n(square, 4, block + 4 * c);
        }
        std::copy_n(op.cues, 2, block + kBlockSamples);
      }
    }
  });
}

void photo_output(const PhotoOutput& op) {
  const Images& pixels = op.pixels;
  const int samples = int(3 * pixels.width);
  const int64_t first = op.left / 2, last = (op.left + pixels.width - 1) / 2;
  const float log2_weight = op.exponent_weight / float(math::kLn2);
  parallel_for(pixels.count * pixels.height, samples, [&](int64_t begin, int64_t end) {
    const Rows<float> rows(3, samples + 6);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t n = index / pixels.height, y = index % pixels.height, row = op.top + y;
      float *values = rows[0], *changes = rows[1], *exponents = rows[2];
      for (int64_t x = first, i = 0; x <= last; ++x, i += 6) {
        const float* block = op.blocks.at(n, row / 2, x);
        const float* advice = op.advice.at(n, row / 2, x);
        float change[kBlockSamples];
        without_pattern(advice, block, change);
        LOWLIGHT_UNROLL
        for (int k = 0; k < 6; ++k) {
          values[i + k] = block[k % 3 * 4 + k / 3 + row % 2 * 2];
          changes[i + k] = change[k % 3 * 4 + k / 3 + row % 2 * 2];
          exponents[i + k] = advice[kBlockSamples + k % 3] * log2_weight + op.log2_balance[k % 3];
        }
      }
      for (int i = 0; i < samples + 3; i += S::kLanes) {
        V value = (S::load(values + i) + kCentre) * (1 / kSpread);
        value += S::load(changes + i) * op.change_weight;
        if (op.new_gain != op.gain) {
          value = from_light(expose(unexpose(to_light(value), op.gain), op.new_gain));
        }
        value = unit(value * op.scale);
        const V exponent = S::exp2(S::load(exponents + i));
        S::store(values + i, value > V{} ? S::exp2(S::log2(value) * exponent) : V{});
      }
      values += op.left % 2 * 3;
      with_sample_type(pixels.sample, [&](auto type, float white) {
        using T = decltype(type);
        T* target = pixels.at<T>(n, y, 0);
        for (int i = 0; i < samples; ++i) {
          target[i] = std::is_integral_v<T> ? T(int(values[i] * white + 0.5f)) : T(values[i]);
        }
      });
    }
  });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
