// A thread takes a few 4×4 tiles at a time through all three steps of Winograd's method, so
// that their transformed inputs and products never leave its cache.
#include <algorithm>

#include "cpu/inference.h"
#include "cpu/kernels/winograd.h"
#include "cpu/parallel.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

using namespace winograd;

constexpr int64_t kStreamedFloats = 1 << 20;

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
        input_(op.input),
        height_(input_.height),
        width_(input_.width),
        outputs_(int(op.out.channels)),
        stream_(worth_streaming(op.out)) {}

  void run(int64_t begin, int64_t end) {
    const auto [transformed, products] = scratch(int(op_.input.x.channels), outputs_);
    for (int64_t first = begin; first < end; first += kTiles) {
      const int count = int(std::min<int64_t>(kTiles, end - first));
      Corner corners[kTiles];
      for (int tile = 0; tile < count; ++tile) {
        corners[tile] = input_.corner(first + tile);
        input_.read(corners[tile], tile, transformed);
      }
      const Corner next = input_.corner(std::min(first + kTiles, input_.tiles() - 1));
      Prefetch inputs(op_.input.x, {next.n, next.y + 1, next.x}, op_.input.downsample);
      Prefetch residual(op_.residual, corners[0], op_.upsample);
      Prefetch outputs(stream_ ? Images{} : op_.out, corners[0], op_.upsample);
      for (int point = 0; point < kPoints; ++point) {
        inputs.advance(), residual.advance(), outputs.advance();
        multiply(transformed, op_.filters, point, products);
      }
      for (int tile = 0; tile < count; ++tile) write(corners[tile], tile, products);
    }
    if (stream_) S::end_streaming();
  }

 private:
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

  void write(Corner at, int tile, Matrices products) const {
    const bool whole = at.y + 4 <= height_ && at.x + 4 <= width_;
    if (!whole)
      return op_.upsample ? write<1, false>(at, tile, products)
                          : write<0, false>(at, tile, products);
    op_.upsample ? write<1, true>(at, tile, products) : write<0, true>(at, tile, products);
  }

  template <int kShift, bool kWhole>
  void write(Corner at, int tile, Matrices products) const {
    const int64_t pitch = products.pitch, rows = height_ - at.y, columns = width_ - at.x;
    const Images out = op_.out, residual = op_.residual;
    float* target = out.at(at.n, at.y << kShift, at.x << kShift);
    const float* added =
        residual.data ? residual.at(at.n, at.y << kShift, at.x << kShift) : nullptr;
    const V slope = S::all(op_.slope);
    const bool stream = stream_;
    for (int c = 0; c < outputs_; c += kLanes) {
      const int lanes = std::min(kLanes, outputs_ - c);
      const float* source = products.at(0, tile, c);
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
      transform_square<6, 4>(transform_products, get, put);
    }
  }

  const Conv& op_;
  const Tiles input_;
  const int64_t height_, width_;
  const int outputs_;
  const bool stream_;
};

}  // namespace

void conv(const Conv& op) {
  const int64_t cost = 16 * (op.input.x.channels + op.out.channels);
  parallel_for(Tiles(op.input).tiles(), cost,
               [&](int64_t begin, int64_t end) { Worker(op).run(begin, end); });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
