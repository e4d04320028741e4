// Binds the kernels that stand in for the layers of networks.
#pragma once

#include "cpu/chain.h"
#include "inference/arguments.h"

namespace lowlight::cpu::binding {

// filters, bias, side, outputs, slope, zero_padding, downsample, upsample
using ConvSettings = std::tuple<py::capsule, py::capsule, int, int, float, bool, bool, bool>;
// A Layer's kind and sources, and a convolution's settings.
using Description = std::tuple<std::string, std::array<int, 3>, std::optional<ConvSettings>>;

// Checks a layer against the values before it, and returns the shape of its result.
inline Images describe(const Description& given, const std::vector<Images>& values, Layer& layer) {
  const auto& [kind, sources, settings] = given;
  require(kind == "conv" ? bool(settings) : kind == "gated" || kind == "row_means", "layers",
          "has an unknown kind");
  layer.kind = kind == "conv" ? Layer::kConv : kind == "gated" ? Layer::kGated : Layer::kRowMeans;
  for (int i = 0; i < 3; ++i) {
    const int lowest = i == 0 || layer.kind == Layer::kGated ? 0 : -1;
    const int highest = i > 0 && layer.kind == Layer::kRowMeans ? -1 : int(values.size()) - 1;
    require(lowest <= sources[i] && sources[i] <= highest, "layers", "names no earlier value");
    layer.sources[i] = sources[i];
  }
  const Images& x = values[sources[0]];
  Images out{nullptr, x.count, x.height, x.width, x.channels};
  if (layer.kind == Layer::kRowMeans) return out.width = 1, out;
  if (layer.kind == Layer::kGated) {
    require_shape("change", values[sources[1]], shape_of(x));
    require_shape("gate", values[sources[2]], {x.count, 1, 1, x.channels});
    require(values[sources[2]].data, "gate", "must be given");
    return out;
  }
  const auto& [filters, bias, side, outputs, slope, zero_padding, down, up] = *settings;
  require(side == 4 || side == 6, "side", "must be 4 or 6");
  require(outputs > 0 && outputs <= 4096, "outputs", "must be from 1 to 4096");
  require(slope >= 0 && slope <= 1, "slope", "must be from 0 to 1");
  require(x.height >> down && x.width >> down, "x", "is too small to downsample");
  int64_t inputs = x.channels;
  if (sources[1] >= 0) {
    const Images& joined = values[sources[1]];
    require(x.channels % kGroup == 0, "joined", "must follow whole groups of channels");
    require_shape("joined", joined, {x.count, x.height, x.width, joined.channels});
    inputs += joined.channels;
  }
  out.height = x.height >> down << up, out.width = x.width >> down << up, out.channels = outputs;
  if (sources[2] >= 0) require_shape("residual", values[sources[2]], shape_of(out));
  Conv& conv = layer.conv;
  conv.filters = floats("filters", filters, points_of(side) * in_groups(outputs) * inputs);
  conv.bias = floats("bias", bias, in_groups(outputs));
  conv.input.zero_padding = zero_padding, conv.input.downsample = down;
  conv.slope = slope, conv.upsample = up, conv.side = side;
  return out;
}

// `outputs` has a tensor or None for each layer. `allocate(count)` returns so many floats.
inline void chain(const std::vector<py::capsule>& inputs, const std::vector<Description>& given,
                  const std::vector<std::optional<py::capsule>>& outputs, int threads,
                  const py::function& allocate) {
  require(outputs.size() == given.size(), "outputs", "must have an item for each layer");
  require(threads > 0 && threads <= 4096, "threads", "must be from 1 to 4096");
  std::vector<Images> values;
  std::vector<Layer> layers(given.size());
  for (const py::capsule& input : inputs) values.push_back(images("x", input));
  for (size_t i = 0; i < given.size(); ++i) {
    const Images expected = describe(given[i], values, layers[i]);
    values.push_back(outputs[i] ? images("out", *outputs[i]) : expected);
    require_shape("out", values.back(), shape_of(expected));
  }
  const Chain planned(std::move(values), std::move(layers), threads);
  const py::capsule memory = allocate(planned.floats_needed());
  float* first = floats("memory", memory, planned.floats_needed());
  const py::gil_scoped_release no_gil;
  planned.run(first);
}

inline void conv_backward(const py::capsule& x, const py::capsule& out,
                          const py::capsule& out_gradient, const py::capsule& transposed_filters,
                          const std::optional<py::capsule>& x_gradient,
                          const py::capsule& filter_gradients, const py::capsule& bias_gradients,
                          int parts, float slope, bool zero_padding, bool downsample,
                          const py::function& allocate) {
  const Images from = images("x", x), to = images("out", out),
               gradient = images("out_gradient", out_gradient);
  const std::array shape = {from.count, from.height >> downsample, from.width >> downsample,
                            to.channels};
  require_shape("out", to, shape);
  require_shape("out_gradient", gradient, shape);
  const Images back = x_gradient ? images("x_gradient", *x_gradient) : Images{};
  if (x_gradient)
    require_shape("x_gradient", back, {from.count, from.height, from.width, from.channels});
  require(parts > 0, "parts", "must be positive");
  const float* transposed =
      floats("transposed_filters", transposed_filters,
             points_of(kLearningSide) * in_groups(from.channels) * to.channels);
  const int64_t sums = parts * in_groups(to.channels);
  float* filters =
      floats("filter_gradients", filter_gradients, sums * points_of(kLearningSide) * from.channels);
  float* biases = floats("bias_gradients", bias_gradients, sums);
  const int64_t needed = parts * (scratch_floats(from.channels) + scratch_floats(to.channels));
  const py::capsule memory = allocate(needed);
  float* scratch = floats("memory", memory, needed);
  const py::gil_scoped_release no_gil;
  const RowTable rows[] = {RowTable(from), RowTable(to), RowTable(gradient), RowTable(back)};
  inference().conv_backward({{rows[0], {}, zero_padding, downsample},
                             rows[1],
                             rows[2],
                             rows[3],
                             transposed,
                             filters,
                             biases,
                             scratch,
                             parts,
                             slope});
}

inline Neighbours neighbours(const py::capsule& planes, const std::vector<int64_t>& around,
                             int64_t count) {
  const Images from = images("planes", planes);
  const bool in_cells = from.height % kCell == 0 && from.width % kCell == 0;
  require(from.channels == 1 && from.pixel_stride == 1 && in_cells, "planes",
          "has the wrong shape");
  const int64_t size = int64_t(around.size()), row = size / count;
  require(row * count == size && row % 2 == 1 && row > 1, "around", "has the wrong length");
  for (const int64_t n : around) require(0 <= n && n < from.count, "around", "names no plane");
  return {from, around.data(), int(row / 2)};
}

inline void differences(const py::capsule& planes, const std::vector<int64_t>& around,
                        const py::capsule& noise, const py::capsule& out,
                        const py::capsule& trust) {
  const Images to = images("out", out), limits = images("trust", trust);
  const Neighbours from = neighbours(planes, around, to.count);
  require_shape(
      "out", to,
      {to.count, from.planes.height / kCell, from.planes.width / kCell, 6 * from.reach + 3});
  require_shape("trust", limits, {to.count, to.height, to.width, 2 * from.reach});
  const float* variances = floats("noise", noise, 2 * to.count);
  const py::gil_scoped_release no_gil;
  inference().differences({from, variances, to, limits});
}

inline void weighted_mean(const py::capsule& planes, const std::vector<int64_t>& around,
                          const py::capsule& weights, const py::capsule& mean,
                          const py::capsule& pairs) {
  const Images shares = images("weights", weights), to = images("mean", mean),
               added = images("pairs", pairs);
  const Neighbours from = neighbours(planes, around, shares.count);
  const int64_t count = shares.count, height = from.planes.height, width = from.planes.width;
  require_shape("weights", shares, {count, height / kCell, width / kCell, 2 * from.reach});
  require_shape("mean", to, {count, height / 2, width / 2, 4});
  require_shape("pairs", added, {count, height / 2, width / 2, 4 * from.reach});
  const py::gil_scoped_release no_gil;
  inference().weighted_mean({from, shares, to, added});
}

inline void to_blocks(const py::capsule& given, const py::capsule& blocks) {
  const Images from = planes("planes", given), to = images("blocks", blocks);
  require_shape("blocks", to, {from.count, from.height / 2, from.width / 2, 4});
  const py::gil_scoped_release no_gil;
  inference().to_blocks(from, to);
}

inline void from_blocks(const py::capsule& blocks, const py::capsule& changes,
                        const py::capsule& out) {
  const Images from = images("blocks", blocks), added = images("changes", changes),
               to = planes("out", out);
  require(from.channels == 4, "blocks", "has the wrong shape");
  require_shape("changes", added, shape_of(from));
  require_shape("out", to, {from.count, 2 * from.height, 2 * from.width, 1});
  const py::gil_scoped_release no_gil;
  inference().from_blocks(from, added, to);
}

}  // namespace lowlight::cpu::binding
