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

// A window is described by the means and variances of x + y and x - y.
constexpr int kMeanOfSum = 0, kMeanOfDifference = 1, kVarianceOfSum = 2, kVarianceOfDifference = 3;

// The gradient goes by the window's raw moments. With the mean of y last, that of x alone needs the
// first three of these maps.
enum Moment { kMeanX, kSquares, kProduct, kMeanY, kMoments };

// Measures from the middle sample: the mean square less the squared mean of the samples themselves
// would cancel to noise wherever they have an offset.
template <class Real, class V, class Sample>
LOWLIGHT_INLINE void mean_and_variance(Sample sample, V& mean, V& variance) {
  const V middle = sample(5);
  V shift{}, squares{};
  LOWLIGHT_UNROLL
  for (int tap = 0; tap < 5; ++tap) {
    const V before = sample(tap) - middle, after = sample(kMargin - tap) - middle;
    shift += (before + after) * gaussian_tap<Real>(tap);
    squares += (before * before + after * after) * gaussian_tap<Real>(tap);
  }
  mean = middle + shift;
  variance = squares - shift * shift;
}

// Of one row of a window. `pixel(0, tap)` is x + y, and `pixel(1, tap)` is x - y.
template <class Real, class V, class Pixel>
LOWLIGHT_INLINE void row_statistics(Pixel pixel, V (&statistics)[kMoments]) {
  LOWLIGHT_UNROLL
  for (int map = kMeanOfSum; map <= kMeanOfDifference; ++map) {
    mean_and_variance<Real>([&](int tap) { return pixel(map, tap); }, statistics[map],
                            statistics[kVarianceOfSum + map]);
  }
}

template <class Real, class V>
struct Similarity {
  V mean_x, mean_y, luminance_top, luminance_bottom, structure_top, structure_bottom;

  // `row(statistic, tap)` describes the window's rows. Its variance is that between their means
  // plus the mean of their own.
  template <class Row>
  LOWLIGHT_INLINE Similarity(Row row, Real c1, Real c2) {
    V window[kMoments];
    row_statistics<Real>(row, window);
    LOWLIGHT_UNROLL
    for (int map = kVarianceOfSum; map <= kVarianceOfDifference; ++map) {
      window[map] += blur<Real>([&](int tap) { return row(map, tap); });
    }
    const Real half = 0.5;
    mean_x = (window[kMeanOfSum] + window[kMeanOfDifference]) * half;
    mean_y = (window[kMeanOfSum] - window[kMeanOfDifference]) * half;
    luminance_top = mean_x * mean_y * Real(2) + c1;
    luminance_bottom = mean_x * mean_x + mean_y * mean_y + c1;
    structure_top = (window[kVarianceOfSum] - window[kVarianceOfDifference]) * half + c2;
    structure_bottom = (window[kVarianceOfSum] + window[kVarianceOfDifference]) * half + c2;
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
