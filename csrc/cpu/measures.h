// Reduces planes of a micrograph to the `Blocks` and `Areas` of methods/fluorescence/samples.py.
#pragma once

#include <cstdint>

#include "core/tensor.h"

namespace lowlight::cpu {

constexpr int kBlockFields = 2, kAreaFields = 5;

// The grids of N×H×W planes. Blocks are single pixels in planes too small for two larger ones.
struct MeasureGrids {
  static constexpr int kBlock = 4, kArea = 16;
  int64_t count, height, width;

  int block() const { return height < 2 * kBlock || width < 2 * kBlock ? 1 : kBlock; }
  int64_t blocks_down() const { return height / block(); }
  int64_t blocks_across() const { return width / block(); }
  int64_t areas_down() const { return ceil_div(height, kArea); }
  int64_t areas_across() const { return ceil_div(width, kArea); }
};

// All three are dense, and the results have a grid for each field. No pixel may be NaN.
void measure_planes(const MeasureGrids& grids, const double* planes, double* blocks, double* areas);

}  // namespace lowlight::cpu
