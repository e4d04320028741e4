#include "cpu/kernels/pixel_rows.h"

#include <cmath>
#include <limits>
#include <type_traits>

#include "cpu/inference.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

// From black, in ranges. Beyond it the networks' arithmetic could overflow.
constexpr double kFarthest = 1e6;

template <class Body>
void with_sample_type(Sample sample, Body body) {
  switch (sample) {
    case Sample::kUint8:
      return body(uint8_t{});
    case Sample::kInt8:
      return body(int8_t{});
    case Sample::kUint16:
      return body(uint16_t{});
    case Sample::kInt16:
      return body(int16_t{});
    case Sample::kUint32:
      return body(uint32_t{});
    case Sample::kInt32:
      return body(int32_t{});
    case Sample::kUint64:
      return body(uint64_t{});
    case Sample::kInt64:
      return body(int64_t{});
    case Sample::kFloat32:
      return body(float{});
    case Sample::kFloat64:
      return body(double{});
  }
}

template <class Real>
LOWLIGHT_INLINE Real clamped(Real x, Real lowest, Real highest) {
  x = x > lowest ? x : lowest;  // NaN goes here too.
  return x < highest ? x : highest;
}

// Converts one channel's samples of type T, with arithmetic in Real.
template <class T, class Real>
struct Units {
  Real black, span;

  Units(const Pixels& pixels, int c) : black(Real(pixels.black[c])), span(Real(pixels.span[c])) {}

  LOWLIGHT_INLINE float value(T sample) const {
    const Real exact = (Real(sample) - black) / span;
    return float(clamped(exact, Real(-kFarthest), Real(kFarthest)));
  }

  LOWLIGHT_INLINE T sample(float value) const {
    using Limits = std::numeric_limits<T>;
    // The largest 64-bit integers round up to a double that no longer fits.
    constexpr bool kRoundsUp = std::is_integral_v<T> && sizeof(T) == 8;
    constexpr Real kHighest = Real(Limits::max()) * Real(kRoundsUp ? 1 - 0x1p-53 : 1);
    const Real exact = clamped(Real(value) * span + black, Real(Limits::lowest()), kHighest);
    if constexpr (!std::is_integral_v<T>) return T(exact);
    if constexpr (sizeof(T) <= 2) return T(int(std::rint(exact)));
    return T(std::rint(exact));
  }
};

// Calls `body(T{}, Real{})`. Floats are twice as fast as doubles, and serve where they are exact.
template <class Body>
void with_types(const Pixels& pixels, Body body) {
  bool modest = true, identity = true;
  for (int c = 0; c < pixels.channels; ++c) {
    modest &= std::abs(pixels.black[c]) < 1e6 && pixels.span[c] < 1e6 && pixels.span[c] > 1e-3;
    identity &= pixels.black[c] == 0 && pixels.span[c] == 1;
  }
  with_sample_type(pixels.sample, [&](auto type) {
    constexpr bool kNarrow = sizeof(type) <= 2;
    if constexpr (kNarrow || std::is_same_v<decltype(type), float>) {
      if (kNarrow ? modest : identity) return body(type, float{});
    }
    body(type, double{});
  });
}

bool is_interleaved(const Pixels& pixels) {
  return pixels.channels == 3 && pixels.channel_stride == 1 && pixels.pixel_stride == 3;
}

template <class T, class U>
void split_colours(const T* __restrict samples, U r, U g, U b, int count, float* __restrict red,
                   float* __restrict green, float* __restrict blue) {
  for (int i = 0; i < count; ++i) {
    red[i] = r.value(samples[3 * i]);
    green[i] = g.value(samples[3 * i + 1]);
    blue[i] = b.value(samples[3 * i + 2]);
  }
}

template <class T, class U>
void join_colours(const float* __restrict red, const float* __restrict green,
                  const float* __restrict blue, U r, U g, U b, int count, T* __restrict samples) {
  for (int i = 0; i < count; ++i) {
    samples[3 * i] = r.sample(red[i]);
    samples[3 * i + 1] = g.sample(green[i]);
    samples[3 * i + 2] = b.sample(blue[i]);
  }
}

}  // namespace

void read_values(const Pixels& from, Position at, int count, float* const* channels) {
  with_types(from, [&](auto type, auto real) {
    using T = decltype(type);
    using U = Units<T, decltype(real)>;
    const T* first = from.at<T>(at.n, at.y, at.x);
    if constexpr (std::is_same_v<decltype(real), float>) {
      if (is_interleaved(from)) {
        return split_colours(first, U(from, 0), U(from, 1), U(from, 2), count, channels[0],
                             channels[1], channels[2]);
      }
    }
    const int64_t step = from.pixel_stride;
    const int length = count;  // Which no store can change.
    for (int c = 0; c < from.channels; ++c) {
      const U units(from, c);
      const T* __restrict samples = first + c * from.channel_stride;
      float* __restrict values = channels[c];
      if (step == 1) {
        for (int i = 0; i < length; ++i) values[i] = units.value(samples[i]);
      } else {
        for (int i = 0; i < length; ++i) values[i] = units.value(samples[i * step]);
      }
    }
  });
}

void write_values(const float* const* channels, int count, const Pixels& to, Position at) {
  with_types(to, [&](auto type, auto real) {
    using T = decltype(type);
    using U = Units<T, decltype(real)>;
    T* first = to.at<T>(at.n, at.y, at.x);
    if constexpr (std::is_same_v<decltype(real), float>) {
      if (is_interleaved(to)) {
        return join_colours(channels[0], channels[1], channels[2], U(to, 0), U(to, 1), U(to, 2),
                            count, first);
      }
    }
    const int64_t step = to.pixel_stride;
    const int length = count;
    for (int c = 0; c < to.channels; ++c) {
      const U units(to, c);
      T* __restrict samples = first + c * to.channel_stride;
      const float* __restrict values = channels[c];
      if (step == 1) {
        for (int i = 0; i < length; ++i) samples[i] = units.sample(values[i]);
      } else {
        for (int i = 0; i < length; ++i) samples[i * step] = units.sample(values[i]);
      }
    }
  });
}

void convert(const Conversion& op) {
  for_each_run(op.from.count, op.from.height, op.from.width, [&] {
    return [&, rows = Rows<float>(kMostChannels, kRun)](Position at, int count) {
      float* const channels[] = {rows[0], rows[1], rows[2]};
      read_values(op.from, at, count, channels);
      for (int c = 0; c < op.from.channels && op.clamp; ++c) {
        for (int i = 0; i < count; ++i) channels[c][i] = clamped(channels[c][i], 0.f, 1.f);
      }
      write_values(channels, count, op.to, at);
    };
  });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
