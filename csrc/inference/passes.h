// Binds the passes between users' pixels and the networks.
#pragma once

#include "core/ops.h"
#include "cpu/measures.h"
#include "inference/arguments.h"

namespace lowlight::cpu::binding {

inline void convert(const GivenPixels& source, const GivenPixels& out, bool clamp) {
  const Conversion op{pixels("source", source, false), pixels("out", out, true), clamp};
  require_shape("out", op.to, shape_of(op.from));
  const py::gil_scoped_release no_gil;
  inference().convert(op);
}

inline Pixels photo(const char* name, const GivenPixels& given, bool written) {
  const Pixels found = pixels(name, given, written);
  require(found.channels != 2, name, "must be grey or RGB");
  return found;
}

inline void colour_hints(const GivenPixels& source, const py::capsule& told,
                         const py::capsule& blocks, const py::capsule& variances, float scale,
                         float clipping) {
  const Pixels from = photo("source", source, false);
  const ColourHints op{from,
                       images("blocks", blocks),
                       images("variances", variances),
                       floats("told", told, from.count * 3 * kToldOfPlane),
                       scale,
                       clipping};
  const auto [count, height, width, channels] = shape_of(op.blocks);
  const bool covers = 2 * height >= from.height && 2 * width >= from.width;
  require(covers && count == from.count && channels == kPhotoInputs, "blocks",
          "has the wrong shape");
  require_shape("variances", op.variances, {count, height, width, 3});
  const py::gil_scoped_release no_gil;
  inference().colour_hints(op);
}

inline void colour_planes(const py::capsule& changes, const py::capsule& of_blocks,
                          const py::capsule& variances, const py::capsule& changed) {
  const ColourPlanes op{images("changes", changes), images("of_blocks", of_blocks),
                        planes("variances", variances), planes("changed", changed)};
  const auto [count, height, width, channels] = shape_of(op.changes);
  require(channels == kPhotoSamples, "changes", "has the wrong shape");
  require_shape("of_blocks", op.of_blocks, {count, height, width, 3});
  require_shape("variances", op.variances, {3 * count, 2 * height, 2 * width, 1});
  require_shape("changed", op.changed, shape_of(op.variances));
  const py::gil_scoped_release no_gil;
  inference().colour_planes(op);
}

inline void photo_output(const GivenPixels& source, const std::optional<py::capsule>& variances,
                         const std::optional<py::capsule>& changed, const py::capsule& mixing,
                         const py::capsule& grid, const GivenPixels& out, int64_t top, int64_t left,
                         std::array<double, 4> place, std::array<float, 2> scales,
                         std::array<float, 3> black, std::array<float, 3> factors, float leak,
                         float most_raised) {
  const Pixels from = photo("source", source, false), to = photo("out", out, true);
  const bool inside = top <= from.height - to.height && left <= from.width - to.width;
  require(from.count == to.count && top >= 0 && left >= 0 && inside, "out",
          "must lie within the source");
  require(!variances == !changed, "changed", "goes with its variances");
  const auto covering = [&from](const char* name, const std::optional<py::capsule>& given) {
    if (!given) return Images{};
    const Images found = planes(name, *given);
    const bool covers = found.height >= from.height && found.width >= from.width;
    require(covers && found.count == 3 * from.count, name, "has the wrong shape");
    return found;
  };
  // The slicer trusts that a level lies between black and white.
  for (size_t c = 0; c < 3; ++c) {
    require(black[c] > -1 && black[c] < 1, "black", "must be between -1 and 1");
    require(factors[c] > 1e-3f && factors[c] < 1e3f, "factors", "must be near 1");
  }
  require(most_raised >= 1, "most_raised", "must be at least 1");
  require(leak >= 0 && leak <= 1, "leak", "must be from 0 to 1");
  const dlpack::Header& nodes = dlpack::header(grid);
  require(dlpack::device(nodes).type == dlpack::kCpu, "grid", "must be on the CPU");
  const Tensor like{nullptr, DType::kFloat32, {to.count, 3, to.height, to.width}, {}};
  const Slicing slicing =
      checked_slicing(like, dlpack::view(nodes), place[0], place[1], place[2], place[3]);
  const PhotoOutput op{from,
                       to,
                       covering("variances", variances),
                       covering("changed", changed),
                       floats("mixing", mixing, 9 * from.count),
                       top,
                       left,
                       slicing,
                       scales,
                       black,
                       factors,
                       leak,
                       most_raised};
  const py::gil_scoped_release no_gil;
  inference().photo_output(op);
}

inline py::array_t<int64_t> standing_out(const py::capsule& values, float floor, float gain,
                                         int reach, int most, float alike) {
  const Images from = planes("values", values);
  require(from.height > 1 && from.width > 1, "values", "is too small");
  std::vector<int64_t> found;
  {
    const py::gil_scoped_release no_gil;
    found = inference().standing_out(from, floor, gain, {reach, most, alike});
  }
  return py::array_t<int64_t>(py::ssize_t(found.size()), found.data());
}

template <void (*Inference::*kKernel)(const Taming&)>
void taming(const py::capsule& values, const py::capsule& out, float outlier, float knee,
            float fully_denoised) {
  const Taming op{planes("values", values), planes("out", out), outlier, knee, fully_denoised};
  require_shape("out", op.out, shape_of(op.values));
  const py::gil_scoped_release no_gil;
  (inference().*kKernel)(op);
}

inline void give_light(const py::capsule& noisy, const py::capsule& denoised,
                       const py::capsule& out, int64_t top, int64_t left, float most, float scale,
                       float shift) {
  const Light op{planes("noisy", noisy),
                 planes("denoised", denoised),
                 planes("out", out),
                 top,
                 left,
                 most,
                 scale,
                 shift};
  require_shape("denoised", op.denoised, shape_of(op.noisy));
  const bool inside =
      top <= op.noisy.height - op.out.height && left <= op.noisy.width - op.out.width;
  require(op.out.count == op.noisy.count && top >= 0 && left >= 0 && inside, "out",
          "must lie within the planes");
  require(most >= 0, "most", "must not be negative");
  const py::gil_scoped_release no_gil;
  inference().give_light(op);
}

inline void patch_features(const py::capsule& patches, const py::capsule& cosines,
                           const py::capsule& filters, const py::capsule& local,
                           const py::capsule& bias, float least_unit, const py::capsule& out) {
  const PatchFeatures op{planes("patches", patches),
                         images("out", out),
                         floats("cosines", cosines, kPatchSide * kPatchSide),
                         floats("filters", filters, kPatchFilters * kPatchSide),
                         floats("local", local, kPatchFilters * kPatchFilters),
                         floats("bias", bias, kPatchFilters),
                         least_unit};
  require_shape("patches", op.patches, {op.patches.count, 2 * kPatchSide, 2 * kPatchSide, 1});
  require_shape("out", op.out, {op.patches.count, 1, 1, kPatchFeatures + 1});
  const py::gil_scoped_release no_gil;
  inference().patch_features(op);
}

inline void hints(const py::capsule& blocks, const py::capsule& told,
                  const std::optional<py::capsule>& left, const std::optional<py::capsule>& mean,
                  const std::optional<py::capsule>& share, const std::optional<py::capsule>& unrest,
                  std::array<float, 6> agreement, const py::capsule& out) {
  const Images from = images("blocks", blocks);
  const auto [count, height, width, channels] = shape_of(from);
  require(channels == 4 && height % 2 == 0 && width % 2 == 0, "blocks", "has the wrong shape");
  require(!mean == !share && !mean == !unrest, "mean", "goes with its share and unrest");
  const auto cells = [&from](const char* name, const std::optional<py::capsule>& given, int side) {
    if (!given) return Images{};
    const Images found = planes(name, *given);
    require_shape(name, found,
                  {from.count, ceil_div(2 * from.height, side), ceil_div(2 * from.width, side), 1});
    return found;
  };
  const Hints op{from,
                 cells("left", left, kCell),
                 cells("mean", mean, 1),
                 cells("share", share, kMeanCell),
                 cells("unrest", unrest, kMeanCell),
                 images("out", out),
                 floats("told", told, count * kTold),
                 agreement};
  require_shape("out", op.out, {count, height, width, kHinted});
  const py::gil_scoped_release no_gil;
  inference().hints(op);
}

inline void bound(const py::capsule& noisy, const py::capsule& denoised, const py::capsule& report,
                  const py::capsule& scratch, float floor, float gain, float lone, float alone,
                  float wide, std::array<float, kBoundBands> bands,
                  std::array<float, kBoundBands> variances, float largest, float acted) {
  const Bound op{planes("noisy", noisy),
                 planes("denoised", denoised),
                 images("report", report),
                 planes("scratch", scratch),
                 floor,
                 gain,
                 lone,
                 alone,
                 wide,
                 largest,
                 acted,
                 bands,
                 variances};
  const auto [count, height, width, channels] = shape_of(op.noisy);
  const int64_t down = ceil_div(height, kCell) + 1, across = ceil_div(width, kCell) + 1;
  require_shape("denoised", op.denoised, {count, height, width, channels});
  require_shape("report", op.report, {count, down, across, 3});
  require_shape("scratch", op.scratch, {count, (down + 2) * kBoundRuns, across + kBoundSlack, 1});
  require(op.scratch.row_stride == op.scratch.width, "scratch", "must be dense");
  const py::gil_scoped_release no_gil;
  inference().bound(op);
}

inline void micrograph_output(const py::capsule& noisy, const py::capsule& denoised,
                              const GivenPixels& out, std::array<float, 7> curve) {
  const auto [amount, exponent, toe, shoulder, tail, exponent_beyond, share_rolled] = curve;
  const MicrographOutput op{planes("noisy", noisy),
                            planes("denoised", denoised),
                            pixels("out", out, true),
                            amount,
                            exponent,
                            toe,
                            shoulder,
                            tail,
                            exponent_beyond,
                            share_rolled};
  require_shape("denoised", op.denoised, shape_of(op.noisy));
  require_shape("out", op.pixels, shape_of(op.noisy));
  const py::gil_scoped_release no_gil;
  inference().micrograph_output(op);
}

using Doubles = py::array_t<double, py::array::c_style | py::array::forcecast>;

// Returns a grid for each field of the blocks, and of the areas.
inline std::pair<Doubles, Doubles> measures(const Doubles& given) {
  require(given.ndim() == 3 && given.size() > 0, "planes", "must be N×H×W, and not empty");
  const MeasureGrids grids{given.shape(0), given.shape(1), given.shape(2)};
  Doubles blocks({int64_t(kBlockFields), grids.count, grids.blocks_down(), grids.blocks_across()});
  Doubles areas({int64_t(kAreaFields), grids.count, grids.areas_down(), grids.areas_across()});
  double* const results[] = {blocks.mutable_data(), areas.mutable_data()};
  {
    const py::gil_scoped_release no_gil;
    measure_planes(grids, given.data(), results[0], results[1]);
  }
  return {blocks, areas};
}

}  // namespace lowlight::cpu::binding
