// A thread takes a few 4×4 tiles at a time through all three steps of Winograd's method, so
// that their transformed inputs and products never leave its cache.
#include <algorithm>
#include <vector>

#include "core/tensor.h"
#include "cpu/inference.h"
#include "cpu/kernels/simd.h"
#include "cpu/parallel.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

using S = Simd<float>;
using V = S::Value;
constexpr int kLanes = S::kLanes;
constexpr int kTiles = 12;
// With two vectors of outputs, this many tiles fill the registers.
constexpr int kTilesInRegisters = kVectorBytes == 64 ? 12 : 6;
constexpr int64_t kStreamedFloats = 1 << 20;
constexpr int kLine = 16;  // Floats in a cache line.

struct alignas(64) Line {
  float values[kLine];
};

struct Corner {
  int64_t n, y, x;
};

LOWLIGHT_INLINE void transform_inputs(const V (&d)[6], V (&out)[6]) {
  const V a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], c = d[4] - d[2], e = d[3] - d[1];
  out[0] = 4 * (d[0] - d[2]) + c;
  out[1] = a + b;
  out[2] = a - b;
  out[3] = c + 2 * e;
  out[4] = c - 2 * e;
  out[5] = (d[5] - d[3]) - 4 * e;
}

LOWLIGHT_INLINE void transform_products(const V (&m)[6], V (&out)[4]) {
  const V a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], d = m[3] - m[4];
  out[0] = m[0] + a + c;
  out[1] = b + 2 * d;
  out[2] = a + 4 * c;
  out[3] = b + 8 * d + m[5];
}

// Applies `line` down each column of the 6×6 values that `get` gives, and then along each row.
template <int kSide, class Line1d, class Get, class Put>
LOWLIGHT_INLINE void transform_square(Line1d line, Get get, Put put) {
  V columns[6][kSide];
  LOWLIGHT_UNROLL
  for (int j = 0; j < 6; ++j) {
    line({get(0, j), get(1, j), get(2, j), get(3, j), get(4, j), get(5, j)}, columns[j]);
  }
  LOWLIGHT_UNROLL
  for (int i = 0; i < kSide; ++i) {
    V row[kSide];
    line({columns[0][i], columns[1][i], columns[2][i], columns[3][i], columns[4][i], columns[5][i]},
         row);
    LOWLIGHT_UNROLL
    for (int j = 0; j < kSide; ++j) put(i, j, row[j]);
  }
}

// An output too large for the caches goes round them, which saves reading it in first.
bool worth_streaming(const Images& out) {
  const int64_t steps = out.channels | out.image_stride | out.row_stride | out.pixel_stride;
  const bool aligned = reinterpret_cast<uintptr_t>(out.data) % 64 == 0 && steps % kLine == 0;
  return kVectorBytes == 64 && aligned &&
         out.count * out.height * out.width * out.channels > kStreamedFloats;
}

class Worker {
 public:
  explicit Worker(const Conv& op)
      : op_(op),
        height_(op.x.height >> op.halve),
        width_(op.x.width >> op.halve),
        across_(ceil_div(width_, 4)),
        down_(ceil_div(height_, 4)),
        inputs_(int(op.x.channels)),
        outputs_(int(op.out.channels)),
        groups_(int(ceil_div(outputs_, kGroup))),
        // The odd line keeps the 36 points of a tile out of each other's cache sets.
        input_pitch_(kTiles * S::round_up(inputs_) + kLine),
        product_pitch_(kTiles * groups_ * kGroup + kLine),
        stream_(worth_streaming(op.out)) {}

  int64_t tiles() const { return op_.x.count * down_ * across_; }

  void run(int64_t begin, int64_t end) {
    thread_local std::vector<Line> memory;
    const size_t lines = size_t(kPoints * (input_pitch_ + product_pitch_) / kLine + 1);
    memory.resize(std::max(memory.size(), lines));
    products_ = memory.data()->values;
    transformed_ = products_ + kPoints * product_pitch_;

    for (int64_t first = begin; first < end; first += kTiles) {
      const int count = int(std::min<int64_t>(kTiles, end - first));
      Corner corners[kTiles];
      for (int tile = 0; tile < count; ++tile) {
        corners[tile] = corner(first + tile);
        read(corners[tile], tile);
      }
      const Corner next = corner(std::min(first + kTiles, tiles() - 1));
      Prefetch inputs(op_.x, {next.n, next.y + 1, next.x}, op_.halve);
      Prefetch residual(op_.residual, corners[0], op_.twice);
      Prefetch outputs(stream_ ? Images{} : op_.out, corners[0], op_.twice);
      for (int point = 0; point < kPoints; ++point) {
        inputs.advance(), residual.advance(), outputs.advance();
        multiply(point);
      }
      for (int tile = 0; tile < count; ++tile) write(corners[tile], tile);
    }
    if (stream_) S::end_streaming();
  }

 private:
  Corner corner(int64_t index) const {
    const int64_t x = take_digit(index, across_), y = take_digit(index, down_);
    return {index, 4 * y, 4 * x};
  }

  // Where a tile's vector from `channel` on stands in the matrix of a point.
  static int offset(int tile, int channel) { return channel * kTiles + tile * kLanes; }

  void read(Corner at, int tile) const {
    const Images& x = op_.x;
    const float* rows[6];
    int64_t columns[6];
    bool row_inside[6], column_inside[6];
    for (int i = 0; i < 6; ++i) {
      const int64_t row = std::clamp<int64_t>(at.y + i - 1, 0, height_ - 1);
      const int64_t column = std::clamp<int64_t>(at.x + i - 1, 0, width_ - 1);
      rows[i] = x.at(at.n, row << op_.halve, 0);
      columns[i] = (column << op_.halve) * x.pixel_stride;
      row_inside[i] = !op_.zero_padding || row == at.y + i - 1;
      column_inside[i] = !op_.zero_padding || column == at.x + i - 1;
    }
    const bool inside = row_inside[0] && row_inside[5] && column_inside[0] && column_inside[5];
    const int64_t pitch = input_pitch_;
    for (int c = 0; c < inputs_; c += kLanes) {
      const int lanes = std::min(kLanes, inputs_ - c);
      float* target = transformed_ + offset(tile, c);
      const auto put = [=](int i, int j, V v) { S::store(target + (6 * i + j) * pitch, v); };
      const auto plain = [&](int i, int j) {
        return S::load_first(rows[i] + columns[j] + c, lanes);
      };
      if (inside && !op_.halve) {
        transform_square<6>(transform_inputs, plain, put);
        continue;
      }
      V patch[6][6];
      for (int i = 0; i < 6; ++i) {
        for (int j = 0; j < 6; ++j) {
          V value = plain(i, j);
          if (op_.halve) {
            const float* top = rows[i] + columns[j] + c;
            const float* bottom = top + x.row_stride;
            value += S::load_first(top + x.pixel_stride, lanes);
            value += S::load_first(bottom, lanes) + S::load_first(bottom + x.pixel_stride, lanes);
            value *= 0.25f;
          }
          patch[i][j] = row_inside[i] && column_inside[j] ? value : V{};
        }
      }
      transform_square<6>(transform_inputs, [&](int i, int j) { return patch[i][j]; }, put);
    }
  }

  // The products cause no memory traffic, so meanwhile we fetch what the transforms touch next.
  // Each point fetches a share of the rows that a block of tiles covers.
  class Prefetch {
   public:
    Prefetch(const Images& images, Corner at, int shift) {
      const int64_t y = at.y << shift, x = at.x << shift;
      if (!images.data || y >= images.height) return;
      const int64_t pixels = std::min<int64_t>(4 * kTiles << shift, images.width - x);
      row_ = images.at(at.n, y, x);
      stride_ = images.row_stride;
      rows_ = int(std::min<int64_t>(4 << shift, images.height - y));
      length_ = int(pixels * images.channels);
      share_ = length_ * rows_ / (kLine * kPoints) + 1;
    }

    LOWLIGHT_INLINE void advance() {
      for (int line = 0; line < share_ && rows_; ++line) {
        __builtin_prefetch(row_ + position_, 0, 2);
        if ((position_ += kLine) >= length_) position_ = 0, row_ += stride_, --rows_;
      }
    }

   private:
    const float* row_ = nullptr;
    int64_t stride_ = 0;
    int rows_ = 0, length_ = 0, share_ = 0, position_ = 0;
  };

  void multiply(int point) const {
    const int padded = S::round_up(outputs_);
    for (int output = 0; output < padded; output += 2 * kLanes) {
      for (int tile = 0; tile < kTiles; tile += kTilesInRegisters) {
        output + kLanes < padded ? multiply<2>(point, tile, output)
                                 : multiply<1>(point, tile, output);
      }
    }
  }

  template <int kVectors>
  void multiply(int point, int first_tile, int output) const {
    const float* filters[kVectors];
    for (int v = 0; v < kVectors; ++v) {
      const int o = output + v * kLanes;
      filters[v] = op_.filters + int64_t(point * groups_ + o / kGroup) * inputs_ * kGroup;
      filters[v] += o % kGroup;
    }
    V sums[kTilesInRegisters][kVectors] = {};
    for (int c = 0; c < inputs_; c += kLanes) {
      const float* values = transformed_ + point * input_pitch_ + offset(first_tile, c);
      const int lanes = std::min(kLanes, inputs_ - c);
      for (int lane = 0; lane < lanes; ++lane) {
        V weights[kVectors];
        LOWLIGHT_UNROLL
        for (int v = 0; v < kVectors; ++v) weights[v] = S::load(filters[v] + (c + lane) * kGroup);
        LOWLIGHT_UNROLL
        for (int tile = 0; tile < kTilesInRegisters; ++tile) {
          const V value = S::all(values[tile * kLanes + lane]);
          LOWLIGHT_UNROLL
          for (int v = 0; v < kVectors; ++v) sums[tile][v] += value * weights[v];
        }
      }
    }
    float* target = products_ + point * product_pitch_ + offset(first_tile, output);
    LOWLIGHT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      LOWLIGHT_UNROLL
      for (int tile = 0; tile < kTilesInRegisters; ++tile) {
        S::store(target + offset(tile, v * kLanes), sums[tile][v]);
      }
    }
  }

  void write(Corner at, int tile) const {
    const bool whole = at.y + 4 <= height_ && at.x + 4 <= width_;
    if (!whole) return op_.twice ? write<1, false>(at, tile) : write<0, false>(at, tile);
    op_.twice ? write<1, true>(at, tile) : write<0, true>(at, tile);
  }

  template <int kShift, bool kWhole>
  void write(Corner at, int tile) const {
    const int64_t pitch = product_pitch_, rows = height_ - at.y, columns = width_ - at.x;
    const Images out = op_.out, residual = op_.residual;
    float* target = out.at(at.n, at.y << kShift, at.x << kShift);
    const float* added =
        residual.data ? residual.at(at.n, at.y << kShift, at.x << kShift) : nullptr;
    const V slope = S::all(op_.slope);
    const bool stream = stream_;
    for (int c = 0; c < outputs_; c += kLanes) {
      const int lanes = std::min(kLanes, outputs_ - c);
      const float* source = products_ + offset(tile, c);
      const V bias = S::load(op_.bias + c);
      const auto get = [=](int i, int j)
                           LOWLIGHT_ALWAYS { return S::load(source + (6 * i + j) * pitch); };
      const auto put = [=](int i, int j, V value) LOWLIGHT_ALWAYS {
        if (!kWhole && (i >= rows || j >= columns)) return;
        value += bias;
        value = value < V{} ? value * slope : value;
        LOWLIGHT_UNROLL
        for (int copy = 0; copy < 1 << 2 * kShift; ++copy) {
          const int y = (i << kShift) + copy / 2, x = (j << kShift) + copy % 2;
          V sum = value;
          if (added) {
            sum += S::load_first(added + y * residual.row_stride + x * residual.pixel_stride + c,
                                 lanes);
          }
          float* place = target + y * out.row_stride + x * out.pixel_stride + c;
          stream ? S::stream(place, sum) : S::store_first(place, lanes, sum);
        }
      };
      transform_square<4>(transform_products, get, put);
    }
  }

  const Conv& op_;
  const int64_t height_, width_, across_, down_;
  const int inputs_, outputs_, groups_, input_pitch_, product_pitch_;
  const bool stream_;
  float *transformed_ = nullptr, *products_ = nullptr;
};

}  // namespace

void conv(const Conv& op) {
  const int64_t cost = 16 * (op.x.channels + op.out.channels);
  parallel_for(Worker(op).tiles(), cost,
               [&](int64_t begin, int64_t end) { Worker(op).run(begin, end); });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
