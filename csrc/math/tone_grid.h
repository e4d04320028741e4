// The tones of a photo: exposure in linear light, and saturation. M also needs `sqrt` and `any`.
#pragma once

#include "math/common.h"

namespace lowlight::math {

constexpr int kColours = 3;
// Light is taken as x (x + toe) / (1 + toe): close to sRGB, and cheap to invert.
constexpr double kToe = 0.08;
// This much of the range stays linear in the input, which keeps bright lights distinct.
constexpr double kHighlightShare = 0.2;

// What a node of the grid holds, and what slicing gives a pixel.
template <class V>
struct Tones {
  V gain, saturation;
};

// As torch's clamp: NaN stays NaN.
template <class M>
LOWLIGHT_INLINE Value<M> clamp_to_unit(Value<M> x) {
  return x > constant<M>(1) ? constant<M>(1) : floor_at_zero(x);
}

template <class M>
LOWLIGHT_INLINE Value<M> to_light(Value<M> x) {
  x = clamp_to_unit<M>(x);
  return x * (x + constant<M>(kToe)) * constant<M>(1 / (1 + kToe));
}

template <class M>
LOWLIGHT_INLINE Value<M> from_light(Value<M> light) {
  const Value<M> half = constant<M>(kToe / 2);
  const Value<M> root = M::sqrt(light * constant<M>(1 + kToe) + half * half);
  return light == Value<M>{} ? light : root - half;  // Rounding must not lift black.
}

// The derivative of `to_light` at x, and so the reciprocal of that of `from_light`.
template <class M>
LOWLIGHT_INLINE Value<M> light_slope(Value<M> x) {
  return (x + x + constant<M>(kToe)) * constant<M>(1 / (1 + kToe));
}

// Multiplies the light in the shadows by about `gain`, with a shoulder that keeps white.
template <class M>
LOWLIGHT_INLINE Value<M> brighten(Value<M> light, Value<M> gain) {
  const Value<M> one = constant<M>(1), shoulder = gain * light / (one + (gain - one) * light);
  return shoulder + (light - shoulder) * constant<M>(kHighlightShare);
}

// Undoes `brighten` by 1 / gain, which is a quadratic equation.
template <class M>
LOWLIGHT_INLINE Value<M> darken(Value<M> light, Value<M> gain) {
  const Value<M> one = constant<M>(1), scaled = gain * light;
  const Value<M> b = one - (one - gain) * (light + constant<M>(kHighlightShare));
  const Value<M> square = b * b + constant<M>(4 * kHighlightShare) * (one - gain) * scaled;
  return (scaled + scaled) / (b + M::sqrt(square));
}

template <class M>
LOWLIGHT_INLINE Value<M> expose(Value<M> light, Value<M> gain) {
  const auto darker = gain < constant<M>(1);
  const Value<M> brighter = brighten<M>(light, gain);
  return M::any(darker) ? (darker ? darken<M>(light, gain) : brighter) : brighter;
}

template <class M>
struct ExposureSlopes {
  Value<M> by_light, by_gain;

  LOWLIGHT_INLINE ExposureSlopes(Value<M> light, Value<M> gain, Value<M> exposed) {
    using V = Value<M>;
    const V one = constant<M>(1);
    const auto darker = gain < one;
    // Those of `brighten`, from which the implicit function theorem gives those of `darken`.
    const V dim = darker ? exposed : light, factor = darker ? one / gain : gain;
    const V denominator = one + (factor - one) * dim;
    const V weight = constant<M>(1 - kHighlightShare) / (denominator * denominator);
    const V along_light = weight * factor + constant<M>(kHighlightShare);
    const V along_factor = weight * dim * (one - dim);
    by_light = darker ? one / along_light : along_light;
    by_gain = darker ? along_factor * factor * factor * by_light : along_factor;
  }
};

template <class M>
LOWLIGHT_INLINE Value<M> mean_colour(const Value<M> (&colours)[kColours]) {
  return (colours[0] + colours[1] + colours[2]) * constant<M>(1.0 / kColours);
}

// Where a pixel lies along the depth of the grid, from 0 to 1. The second root gives the shadows
// half of the bins.
template <class M>
LOWLIGHT_INLINE Value<M> guide(const Value<M> (&light)[kColours]) {
  return from_light<M>(from_light<M>(mean_colour<M>(light)));
}

// Turns a pixel's light into its result, in place.
template <class M>
LOWLIGHT_INLINE void tone(Value<M> (&pixel)[kColours], Tones<Value<M>> tones) {
  LOWLIGHT_UNROLL
  for (int c = 0; c < kColours; ++c) pixel[c] = from_light<M>(expose<M>(pixel[c], tones.gain));
  const Value<M> grey = mean_colour<M>(pixel), more = tones.saturation - constant<M>(1);
  LOWLIGHT_UNROLL
  for (int c = 0; c < kColours; ++c) pixel[c] += more * (pixel[c] - grey);
}

// Turns the gradient of a pixel's result into that of `x`, in place, and returns that of its
// tones. `slopes` says how they change with the guide.
template <class M>
LOWLIGHT_INLINE Tones<Value<M>> tone_grad(const Value<M> (&x)[kColours], Value<M> (&grad)[kColours],
                                          Tones<Value<M>> tones, Tones<Value<M>> slopes) {
  using V = Value<M>;
  V light[kColours], exposed[kColours], toned[kColours];
  LOWLIGHT_UNROLL
  for (int c = 0; c < kColours; ++c) {
    light[c] = to_light<M>(x[c]);
    exposed[c] = expose<M>(light[c], tones.gain);
    toned[c] = from_light<M>(exposed[c]);
  }
  const V grey = mean_colour<M>(toned), mean_grad = mean_colour<M>(grad);
  Tones<V> result{};
  LOWLIGHT_UNROLL
  for (int c = 0; c < kColours; ++c) {
    result.saturation += grad[c] * (toned[c] - grey);
    const V of_toned = mean_grad + tones.saturation * (grad[c] - mean_grad);
    const V of_exposed = of_toned / light_slope<M>(toned[c]);
    const ExposureSlopes<M> exposure(light[c], tones.gain, exposed[c]);
    result.gain += of_exposed * exposure.by_gain;
    grad[c] = of_exposed * exposure.by_light;
  }
  const V level = from_light<M>(mean_colour<M>(light));
  const V of_guide = result.gain * slopes.gain + result.saturation * slopes.saturation;
  const V through_guide = of_guide / (light_slope<M>(from_light<M>(level)) * light_slope<M>(level) *
                                      constant<M>(kColours));
  LOWLIGHT_UNROLL
  for (int c = 0; c < kColours; ++c) {
    const V inside = (grad[c] + through_guide) * light_slope<M>(x[c]);
    grad[c] = clamp_to_unit<M>(x[c]) == x[c] ? inside : V{};
  }
  return result;
}

}  // namespace lowlight::math
