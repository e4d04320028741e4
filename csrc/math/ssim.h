#pragma once

#include "math/common.h"

namespace lowlight::math {

constexpr int kWindow = 11;
constexpr int kMargin = kWindow - 1;

// A Gaussian of sigma 1.5 that sums to 1.
template <class Real>
LOWLIGHT_INLINE constexpr Real gaussian_tap(int tap) {
  const int distance = tap < 5 ? 5 - tap : tap - 5;
  return Real(distance == 0   ? 0.26601172486179436
              : distance == 1 ? 0.2130055377112537
              : distance == 2 ? 0.10936068950970002
              : distance == 3 ? 0.03600077212843083
              : distance == 4 ? 0.007598758135239185
                              : 0.00102838008447911);
}

// One axis of the window, over the values `sample(0)` to `sample(10)`.
template <class Real, class Sample>
LOWLIGHT_INLINE auto blur(Sample sample) {
  auto sum = sample(5) * gaussian_tap<Real>(5);
  LOWLIGHT_UNROLL
  for (int tap = 0; tap < 5; ++tap) {
    sum += (sample(tap) + sample(kMargin - tap)) * gaussian_tap<Real>(tap);
  }
  return sum;
}

// SSIM needs the two variances only as a sum, so four means describe a window. With the mean of
// y last, the gradient of x alone needs the first three of these maps.
enum Moment { kMeanX, kSquares, kProduct, kMeanY, kMoments };

template <class Real, class V, class SampleX, class SampleY>
LOWLIGHT_INLINE void blur_moments(SampleX sample_x, SampleY sample_y, V (&moments)[kMoments]) {
  V mean_x{}, mean_y{}, xx{}, yy{}, xy{};
  LOWLIGHT_UNROLL
  for (int tap = 0; tap < kWindow; ++tap) {
    const V x = sample_x(tap), y = sample_y(tap);
    const V weighted_x = x * gaussian_tap<Real>(tap), weighted_y = y * gaussian_tap<Real>(tap);
    mean_x += weighted_x;
    mean_y += weighted_y;
    xx += weighted_x * x;
    yy += weighted_y * y;
    xy += weighted_x * y;
  }
  moments[kMeanX] = mean_x;
  moments[kMeanY] = mean_y;
  moments[kSquares] = xx + yy;
  moments[kProduct] = xy;
}

template <class Real, class V>
struct Similarity {
  V mean_x, mean_y, luminance_top, luminance_bottom, structure_top, structure_bottom;

  LOWLIGHT_INLINE Similarity(const V (&moments)[kMoments], Real c1, Real c2)
      : mean_x(moments[kMeanX]), mean_y(moments[kMeanY]) {
    const V cross = mean_x * mean_y, squares = mean_x * mean_x + mean_y * mean_y;
    luminance_top = cross * Real(2) + c1;
    luminance_bottom = squares + c1;
    structure_top = (moments[kProduct] - cross) * Real(2) + c2;
    structure_bottom = moments[kSquares] - squares + c2;
  }

  LOWLIGHT_INLINE V value() const {
    return luminance_top * structure_top / (luminance_bottom * structure_bottom);
  }

  // Half the derivative by each moment; `ssim_pixel_gradient` makes up for the half.
  LOWLIGHT_INLINE void slopes(V (&slope)[kMoments]) const {
    const V inverse = Real(1) / (luminance_bottom * structure_bottom);
    const V scaled = (luminance_top * inverse) * (structure_top * inverse);
    const V other = (structure_top - luminance_top) * inverse;
    const V own = (luminance_bottom - structure_bottom) * scaled;
    slope[kMeanX] = mean_y * other + mean_x * own;
    slope[kMeanY] = mean_x * other + mean_y * own;
    slope[kSquares] = scaled * luminance_bottom * Real(-0.5);
    slope[kProduct] = luminance_top * inverse;
  }
};

// The gradient at a pixel of one image, from the slopes blurred over the windows that hold it.
template <class Real, class V>
LOWLIGHT_INLINE V ssim_pixel_gradient(V own, V other, V by_mean, V by_squares, V by_product,
                                      Real scale) {
  return (by_mean + own * by_squares * Real(2) + other * by_product) * (scale * Real(2));
}

}  // namespace lowlight::math
