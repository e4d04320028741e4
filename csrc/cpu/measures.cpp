// Compiled once, so that every instruction set gives the same recipe.
#include "cpu/measures.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <vector>

#include "cpu/parallel.h"

namespace lowlight::cpu {
namespace {

constexpr int kArea = MeasureGrids::kArea;
constexpr double kSharpest =
    4;  // A spot of σ 0.6 is this many times as high as its nearest pixels.
constexpr double kLeast = -std::numeric_limits<double>::infinity();

enum BlockField { kMean, kAreaMean };
enum AreaField { kPeak, kPeakMean, kBrightBlock, kGround, kNearby };

int64_t mirrored(int64_t position, int64_t size) {
  if (0 <= position && position < size) return position;
  const int64_t period = std::max<int64_t>(2 * size - 2, 1), place = std::abs(position) % period;
  return std::min(place, period - place);
}

// Keeps the four highest of what it is given, highest first.
struct Highest {
  double values[4] = {kLeast, kLeast, kLeast, kLeast};

  void add(double value) {
    for (double& kept : values) {
      const double lower = std::min(kept, value);
      kept = std::max(kept, value), value = lower;
    }
  }
};

struct Measurer {
  const MeasureGrids& grids;
  const double* planes;
  double *blocks, *areas;
  const int64_t height = grids.height, width = grids.width;
  const int64_t blocks_down = grids.blocks_down(), blocks_across = grids.blocks_across();
  const int64_t areas_down = grids.areas_down(), areas_across = grids.areas_across();
  const int per_area = kArea / MeasureGrids::kBlock;

  const double* row(int64_t n, int64_t y) const { return planes + (n * height + y) * width; }

  double& block(BlockField field, int64_t n, int64_t y, int64_t x) const {
    return blocks[((field * grids.count + n) * blocks_down + y) * blocks_across + x];
  }

  double& area(AreaField field, int64_t n, int64_t y, int64_t x) const {
    return areas[((field * grids.count + n) * areas_down + y) * areas_across + x];
  }

  void measure_blocks(int64_t n, int64_t y) const {
    double* means = &block(kMean, n, y, 0);
    const auto line = [&](int i) { return row(n, std::min(4 * y + i, height - 1)); };
    const double *a = line(0), *b = line(1), *c = line(2), *d = line(3);
    for (int64_t x = 0; x < blocks_across; ++x) {
      double down[4];
      for (int i = 0; i < 4; ++i) {
        const int64_t at = std::min(4 * x + i, width - 1);
        down[i] = (a[at] + b[at]) + (c[at] + d[at]);
      }
      means[x] = ((down[0] + down[1]) + (down[2] + down[3])) / 16;
    }
  }

  // An area that the plane cuts repeats its last blocks.
  void pool_blocks(int64_t n, int64_t y, int64_t x) const {
    const int64_t top = y * per_area, left = x * per_area;
    Highest highest;
    double sum = 0;
    for (int64_t i = top; i < top + per_area; ++i) {
      const double* means = &block(kMean, n, std::min(i, blocks_down - 1), 0);
      for (int64_t j = left; j < left + per_area; ++j) {
        const double mean = means[std::min(j, blocks_across - 1)];
        sum += mean, highest.add(mean);
      }
    }
    const double mean = sum / (per_area * per_area);
    area(kBrightBlock, n, y, x) = highest.values[3];
    means_of_areas[size_t((n * areas_down + y) * areas_across + x)] = mean;
    for (int64_t i = top; i < std::min(top + per_area, blocks_down); ++i) {
      for (int64_t j = left; j < std::min(left + per_area, blocks_across); ++j) {
        block(kAreaMean, n, i, j) = mean;
      }
    }
  }

  // Lowers the brightest pixel to what a sharp spot would have, given the 5×5 pixels round it.
  void measure_peak(int64_t n, int64_t y, int64_t x) const {
    const int64_t left = x * kArea, columns = std::min<int64_t>(kArea, width - left);
    int64_t peak_y = y * kArea;
    double brightest = kLeast;
    for (int64_t i = y * kArea; i < std::min((y + 1) * kArea, height); ++i) {
      const double* line = row(n, i) + left;
      double most = line[0];
      for (int64_t j = 1; j < columns; ++j) most = std::max(most, line[j]);
      peak_y = most > brightest ? i : peak_y, brightest = std::max(brightest, most);
    }
    const double* line = row(n, peak_y);
    const int64_t peak_x = std::find(line + left, line + left + columns - 1, brightest) - line;

    double inner[9], ring[16], *next_inner = inner, *next_ring = ring;
    for (int i = -2; i <= 2; ++i) {
      for (int j = -2; j <= 2; ++j) {
        const double value = row(n, mirrored(peak_y + i, height))[mirrored(peak_x + j, width)];
        *(std::abs(i) < 2 && std::abs(j) < 2 ? next_inner : next_ring)++ = value;
      }
    }
    Highest sides;
    for (const int side : {1, 3, 5, 7}) sides.add(inner[side]);
    // The lower median, by counting: a sort's branches would be mispredicted.
    double median = -kLeast;
    for (const double candidate : ring) {
      int within = 0;
      for (const double other : ring) within += other <= candidate;
      median = std::min(median, within >= 8 ? candidate : -kLeast);
    }
    const double second = sides.values[1], ground = std::min(median, second);
    const double peak = std::min(brightest, ground + kSharpest * (second - ground));
    double sum = 0;
    for (const double value : inner) sum += std::min(value, peak);
    area(kPeak, n, y, x) = peak, area(kPeakMean, n, y, x) = sum / 9;
  }

  void look_around(int64_t n, int64_t y, int64_t x) const {
    double ground = -kLeast, nearby = kLeast;
    for (int64_t i = std::max<int64_t>(y - 1, 0); i < std::min(y + 2, areas_down); ++i) {
      for (int64_t j = std::max<int64_t>(x - 1, 0); j < std::min(x + 2, areas_across); ++j) {
        ground = std::min(ground, means_of_areas[size_t((n * areas_down + i) * areas_across + j)]);
        nearby = std::max(nearby, area(kPeakMean, n, i, j));
      }
    }
    area(kGround, n, y, x) = ground, area(kNearby, n, y, x) = nearby;
  }

  mutable std::vector<double> means_of_areas =
      std::vector<double>(size_t(grids.count * areas_down * areas_across));
};

}  // namespace

void measure_planes(const MeasureGrids& grids, const double* planes, double* blocks,
                    double* areas) {
  const Measurer measurer{grids, planes, blocks, areas};
  const int64_t down = measurer.areas_down, across = measurer.areas_across;
  parallel_for(grids.count * down, kArea * grids.width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t n = row / down, y = row % down, top = y * measurer.per_area;
      const int64_t bottom = std::min(top + measurer.per_area, measurer.blocks_down);
      for (int64_t i = top; i < bottom; ++i) measurer.measure_blocks(n, i);
      for (int64_t x = 0; x < across; ++x) measurer.measure_peak(n, y, x);
    }
  });
  // Only now, as the last areas may have no blocks but those of the row above.
  for (const auto step : {&Measurer::pool_blocks, &Measurer::look_around}) {
    parallel_for(grids.count * down, kArea * across, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t x = 0; x < across; ++x) (measurer.*step)(row / down, row % down, x);
      }
    });
  }
}

}  // namespace lowlight::cpu
