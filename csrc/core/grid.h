// Where pixels lie in a bilateral grid, and the sums that give its gradient, for all devices.
#pragma once

#include "core/tensor.h"

namespace lowlight {

// A position that is `share` of the way from one node to the next.
template <class Real>
struct Between {
  int first, second;
  Real share;

  // Positions beyond the outer nodes stay at them, and NaN at the first.
  LOWLIGHT_INLINE Between(Real position, int nodes) {
    position = position > 0 ? position : 0;
    position = position < Real(nodes - 1) ? position : Real(nodes - 1);
    first = int(position) < nodes - 1 || nodes == 1 ? int(position) : nodes - 2;
    second = nodes == 1 ? 0 : first + 1;
    share = position - Real(first);
  }

  LOWLIGHT_INLINE Real weight_of(int node) const {
    return (node == first ? 1 - share : 0) + (node == second ? share : 0);
  }
};

// One side of the grid. Its nodes lie at the centres of equal cells that cover `extent` pixels, of
// which the first `start` come before those at hand.
struct GridAxis {
  double start, nodes_per_pixel;
  int nodes;

  GridAxis(double first_pixel, double extent, int64_t count)
      : start(first_pixel), nodes_per_pixel(double(count) / extent), nodes(int(count)) {}

  LOWLIGHT_INLINE Between<double> operator[](int64_t pixel) const {
    return {(start + double(pixel) + 0.5) * nodes_per_pixel - 0.5, nodes};
  }

  // Of `size` pixels, the first that lies at or past `node`, give or take one.
  LOWLIGHT_INLINE int64_t pixel_at(int node, int64_t size, int slack) const {
    if (node < 0 || node >= nodes) return node < 0 ? 0 : size;
    const double pixel = (node + 0.5) / nodes_per_pixel - start + slack;
    return pixel < 0 ? 0 : pixel > double(size) ? size : int64_t(pixel);
  }
};

struct Slicing {
  Tensor grid;  // N×(2·depth)×rows×columns: the gains, then the saturations.
  GridAxis rows, columns;
  int depth;
};

// The channels in which a pixel hands on its part of the grid's gradient.
enum Term { kGainTerm, kSaturationTerm, kGuideTerm, kTerms };

// Adds up the terms of the pixels round one node, for all its bins. The rows are dealt out among
// the `stripes` of an image in `sums`, so that a GPU has enough threads without atomics.
template <class Real>
LOWLIGHT_INLINE void sum_terms(const Slicing& slicing, const Tensor& terms, const Tensor& sums,
                               int64_t index) {
  const int column = int(take_digit(index, sums.size[kW]));
  const int row = int(take_digit(index, sums.size[kH]));
  Real* bins = sums.at<Real>(index, 0, row, column);
  const int64_t stripes = sums.size[kN] / terms.size[kN], stripe = take_digit(index, stripes);
  const int64_t step = sums.stride[kC], plane = terms.stride[kC];
  for (int bin = 0; bin < 2 * slicing.depth; ++bin) bins[bin * step] = 0;

  const int64_t bottom = slicing.rows.pixel_at(row + 1, terms.size[kH], 1);
  const int64_t left = slicing.columns.pixel_at(column - 1, terms.size[kW], 0);
  const int64_t right = slicing.columns.pixel_at(column + 1, terms.size[kW], 1);
  const int64_t top = slicing.rows.pixel_at(row - 1, terms.size[kH], 0) + stripe;
  for (int64_t x = left; x < right; ++x) {
    const double across = slicing.columns[x].weight_of(column);
    for (int64_t y = top; y < bottom && across > 0; y += stripes) {
      const Real weight = Real(across * slicing.rows[y].weight_of(row));
      if (weight == 0) continue;
      const Real* term = terms.at<Real>(index, 0, y, x);
      const Between<Real> bin(term[kGuideTerm * plane] * Real(slicing.depth - 1), slicing.depth);
      for (int part = kGainTerm; part <= kSaturationTerm; ++part) {
        const Real value = weight * term[part * plane];
        bins[(part * slicing.depth + bin.first) * step] += value * (1 - bin.share);
        bins[(part * slicing.depth + bin.second) * step] += value * bin.share;
      }
    }
  }
}

}  // namespace lowlight
