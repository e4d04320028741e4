#include "cpu/chain.h"

#include <algorithm>
#include <utility>

#include "cpu/dispatch.h"
#include "cpu/parallel.h"

namespace lowlight::cpu {
namespace {

// A thread's part of a band has about this many pixels for each channel of a convolution. Fewer
// would spend more on fetching the filters and on meeting the other threads than they save.
constexpr int64_t kPixelsPerChannel = 64;
// Less work than this many multiplications is not worth another thread.
constexpr int64_t kLeastPerThread = 1 << 17;
constexpr int64_t kAlwaysThreaded = 1 << 30;  // As the cost of an item in `parallel_for`.

int64_t ring_pixel(const Images& value) { return ceil_div(value.channels, 8) * 8; }

// The odd line keeps the rows of a tile out of each other's cache sets.
int64_t ring_row(const Images& value) {
  return (ceil_div(value.width * ring_pixel(value), kGroup) | 1) * kGroup;
}

}  // namespace

RowTable::RowTable(const Images& images) : images_(images) {
  rows_.reserve(size_t(images.count * images.height));
  for (int64_t n = 0; n < images.count; ++n) {
    for (int64_t y = 0; y < images.height; ++y) rows_.push_back(images.at(n, y, 0));
  }
}

RowTable::operator Features() const {
  return {images_.data ? rows_.data() : nullptr,
          images_.count,
          images_.height,
          images_.width,
          images_.channels,
          images_.pixel_stride};
}

Chain::Chain(std::vector<Images> values, std::vector<Layer> layers, int threads)
    : values_(std::move(values)),
      layers_(std::move(layers)),
      threads_(threads),
      ring_rows_(values_.size()) {
  for (const Layer& layer : layers_) {
    const Images &x = values_[layer.sources[0]], &out = values_[result_of(int(rows_.size()))];
    const bool conv = layer.kind == Layer::kConv;
    const int shift = conv && layer.conv.input.downsample;
    const int64_t side = conv ? layer.conv.side : 1, height = x.height >> shift;
    const int64_t per_image = ceil_div(height, side), pixels = side * (x.width >> shift);
    const int64_t channels = std::max<int64_t>(conv ? std::min(x.channels, out.channels) : 0, 32);
    const int64_t rows = x.count * per_image;
    const int64_t bands =
        std::max<int64_t>(rows * pixels / (kPixelsPerChannel * channels * threads), 1);
    const int64_t per_band = ceil_div(rows, bands);
    const int64_t work = per_band * pixels * x.channels * (conv ? in_groups(out.channels) : 8);
    const int useful = int(std::clamp<int64_t>(work / kLeastPerThread, 1, threads));
    rows_.push_back({side, height, per_image, per_band, 0, useful});
  }
  // The last layer pulls on the others. Then any that it does not depend on follow.
  for (int layer = int(layers_.size()) - 1; layer >= 0; --layer) {
    const Images& out = values_[result_of(layer)];
    schedule(layer, out.count * out.height);
  }
}

// Adds the bands that it takes for a layer to have the first `rows` rows of its result.
void Chain::schedule(int layer, int64_t rows) {
  Rows& own = rows_[layer];
  const int result = result_of(layer);
  while (pixel_rows_done(layer) < rows) {
    const int64_t end = std::min(own.done + own.per_band, values_[result].count * own.per_image);
    for (int source = 0; source < 3; ++source) {
      const int maker = layers_[layer].sources[source] - result_of(0);
      if (maker >= 0) schedule(maker, end_of_reads(layer, source, end));
    }
    bands_.push_back({layer, own.done, end - own.done});
    int64_t oldest = pixel_rows_done(layer);
    own.done = end;
    for (int reader = layer + 1; reader < int(layers_.size()); ++reader) {
      for (int source = 0; source < 3; ++source) {
        if (layers_[reader].sources[source] != result) continue;
        oldest = std::min(oldest, first_read(reader, source, rows_[reader].done));
      }
    }
    if (!values_[result].data) {
      ring_rows_[result] = std::max(ring_rows_[result], pixel_rows_done(layer) - oldest);
    }
  }
}

int64_t Chain::pixel_rows_done(int layer) const {
  const Rows& own = rows_[layer];
  const int64_t height = values_[result_of(layer)].height;
  return own.done / own.per_image * height +
         own.done % own.per_image * own.side * (height / own.height);
}

// The first row of a source that a layer reads from its own `row` on.
int64_t Chain::first_read(int layer, int source, int64_t row) const {
  const Rows& own = rows_[layer];
  const int64_t height = values_[layers_[layer].sources[source]].height;
  const int reach = layers_[layer].kind == Layer::kConv && source < 2;
  const int64_t y = std::max<int64_t>(row % own.per_image * own.side - reach, 0);
  return row / own.per_image * height + y * (height / own.height);
}

// How many rows of a source a layer needs for its own rows before `end`.
int64_t Chain::end_of_reads(int layer, int source, int64_t end) const {
  const Rows& own = rows_[layer];
  const int64_t height = values_[layers_[layer].sources[source]].height, last = end - 1;
  const int reach = layers_[layer].kind == Layer::kConv && source < 2;
  const int64_t y = (last % own.per_image + 1) * own.side + reach;
  return last / own.per_image * height + (y < own.height ? y * (height / own.height) : height);
}

int64_t Chain::scratch_per_thread() const {
  int64_t floats = kGroup;
  for (int layer = 0; layer < int(layers_.size()); ++layer) {
    const auto& [kind, sources, conv] = layers_[layer];
    if (kind != Layer::kConv) continue;
    const int64_t joined = sources[1] < 0 ? 0 : values_[sources[1]].channels;
    floats = std::max(floats, scratch_floats(std::max(values_[sources[0]].channels + joined,
                                                      values_[result_of(layer)].channels)));
  }
  return floats;
}

int64_t Chain::floats_needed() const {
  int64_t floats = threads_ * scratch_per_thread();
  for (size_t i = 0; i < values_.size(); ++i) floats += ring_rows_[i] * ring_row(values_[i]);
  return floats;
}

void Chain::run(float* memory) const {
  const int64_t scratch = scratch_per_thread();
  float* ring = memory + threads_ * scratch;
  std::vector<std::vector<float*>> tables(values_.size());
  std::vector<Features> features;
  for (size_t i = 0; i < values_.size(); ++i) {
    const Images& value = values_[i];
    const int64_t stride = ring_row(value);
    for (int64_t n = 0, place = 0; n < value.count; ++n) {
      for (int64_t y = 0; y < value.height; ++y) {
        tables[i].push_back(value.data ? value.at(n, y, 0) : ring + place * stride);
        if (++place == ring_rows_[i]) place = 0;
      }
    }
    ring += ring_rows_[i] * stride;
    features.push_back({tables[i].data(), value.count, value.height, value.width, value.channels,
                        value.data ? value.pixel_stride : ring_pixel(value)});
  }
  const Inference& kernels = inference();
  for (const Band& band : bands_) {
    const Layer& layer = layers_[band.layer];
    const auto source = [&](int i) {
      return layer.sources[i] < 0 ? Features{} : features[layer.sources[i]];
    };
    const Features out = features[result_of(band.layer)];
    Conv conv = layer.conv;
    conv.input.x = source(0), conv.input.joined = source(1), conv.residual = source(2);
    conv.out = out;
    const int parts = rows_[band.layer].threads;
    parallel_for(parts, kAlwaysThreaded, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        const Share share{band.first, band.rows, part, parts, memory + begin * scratch};
        if (layer.kind == Layer::kConv) kernels.conv(conv, share);
        if (layer.kind == Layer::kGated)
          kernels.gated({source(0), source(1), source(2), out}, share);
        if (layer.kind == Layer::kRowMeans) kernels.row_means({source(0), out}, share);
      }
    });
  }
}

}  // namespace lowlight::cpu
