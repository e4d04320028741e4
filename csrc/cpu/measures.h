// Reduces planes of a micrograph to the `Blocks` and `Areas` of methods/fluorescence/samples.py.
#pragma once

#include <cstdint>

#include "core/tensor.h"

namespace lowlight::cpu {

constexpr int kBlockFields = 2, kAreaFields = 5;

// The grids of N×H×W planes. One that is too small for a block repeats its last pixels.
struct MeasureGrids {
  static constexpr int kBlock = 4, kArea = 16;
  int64_t count, height, width;

  int64_t blocks_down() const { return height < kBlock ? 1 : height / kBlock; }
  int64_t blocks_across() const { return width < kBlock ? 1 : width / kBlock; }
  int64_t areas_down() const { return ceil_div(height, kArea); }
  int64_t areas_across() const { return ceil_div(width, kArea); }
};

// All three are dense, and the results have a grid for each field. No pixel may be NaN.
void measure_planes(const MeasureGrids& grids, const double* planes, double* blocks, double* areas);

}  // namespace lowlight::cpu
