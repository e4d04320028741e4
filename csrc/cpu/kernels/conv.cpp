// A thread takes a few tiles at a time through all three steps of Winograd's method, so that their
// transformed inputs and products never leave its cache.
#include <algorithm>

#include "cpu/inference.h"
#include "cpu/kernels/winograd.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

using namespace winograd;

// The products cause little memory traffic, so meanwhile we fetch what the transforms touch next.
class Prefetcher {
 public:
  void clear() { next_ = count_ = 0; }

  void add(const Features& of, int64_t n, int64_t top, int64_t left, int rows, int columns) {
    if (!of.rows) return;
    const int64_t bottom = std::min(top + rows, of.height);
    const int64_t floats = std::min<int64_t>(columns, of.width - left) * of.channels;
    for (int64_t y = std::max<int64_t>(top, 0); y < bottom; ++y) {
      const float* row = of.at(n, y, left);
      for (int64_t i = 0; i < floats && count_ < kMost; i += kLines * kGroup) {
        pieces_[count_++] = row + i;
      }
    }
  }

  void spread_over(int calls) { share_ = (count_ + calls - 1) / calls; }

  LOWLIGHT_INLINE void operator()() {
    for (const int end = std::min(next_ + share_, count_); next_ < end; ++next_) {
      LOWLIGHT_UNROLL
      for (int line = 0; line < kLines; ++line) {
        __builtin_prefetch(pieces_[next_] + line * kGroup, 0, 2);
      }
    }
  }

 private:
  static constexpr int kLines = 6, kMost = 1024;
  const float* pieces_[kMost];
  int next_ = 0, count_ = 0, share_ = 0;
};

template <int kSide>
class Worker {
 public:
  Worker(const Conv& op, const Share& share)
      : op_(op),
        share_(share),
        tiles_(op.input),
        products_{share.scratch, int(op.out.channels)},
        inputs_{share.scratch + kGroup, int(op.input.channels())} {}

  // Tiles go down the columns, so that a thread keeps to one strip from layer to layer.
  void run() {
    const int64_t total = share_.rows * tiles_.across;
    int64_t first = share_.bound(total, 0), left = share_.bound(total, 1) - first;
    Corner corners[2][kTiles];
    const auto take = [&](Corner* taken) {
      const int count = left ? int(ceil_div(left, ceil_div(left, kTiles))) : 0;
      int64_t column = first, row = take_digit(column, share_.rows);
      for (int tile = 0; tile < count; ++tile) {
        taken[tile] = tiles_.corner(share_.first_row + row, column);
        if (++row == share_.rows) row = 0, ++column;
      }
      first += count, left -= count;
      return count;
    };
    for (int count = take(corners[0]), turn = 0; count; turn ^= 1) {
      const Corner *now = corners[turn], *next = corners[turn ^ 1];
      const int following = take(corners[turn ^ 1]);
      for (int tile = 0; tile < count; ++tile) tiles_.read(now[tile], tile, inputs_);
      const Multiplier multiply(inputs_, op_.filters, products_, count);
      plan_prefetching(now, count, next, following);
      prefetcher_.spread_over(kPoints * multiply.blocks_per_point());
      for (int point = 0; point < kPoints; ++point) {
        multiply(point, [&]() LOWLIGHT_ALWAYS { prefetcher_(); });
      }
      for (int tile = 0; tile < count; ++tile) write(now[tile], tile);
      count = following;
    }
  }

 private:
  static constexpr int kSpan = kSide + 2, kPoints = points_of(kSide);

  void plan_prefetching(const Corner* now, int count, const Corner* next, int following) {
    prefetcher_.clear();
    const int down = op_.input.downsample, up = op_.upsample;
    for (int tile = 0; tile < count; ++tile) {
      const auto [n, y, x] = now[tile];
      for (const Features* of : {&op_.residual, &op_.out}) {
        prefetcher_.add(*of, n, y << up, x << up, kSide << up, kSide << up);
      }
    }
    for (int tile = 0; tile < following; ++tile) {
      const auto [n, y, x] = next[tile];
      // The tile above has fetched two of the rows, and the one to the left two of the columns.
      const int shared = tile && next[tile - 1].y + kSide == y ? 2 : 0;
      for (const Features* of : {&op_.input.x, &op_.input.joined}) {
        prefetcher_.add(*of, n, (y - 1 + shared) * (1 << down), (x + 1) << down,
                        (kSpan - shared) << down, kSide << down);
      }
    }
  }

  void write(Corner at, int tile) const {
    // A point that every pixel of the tile takes in full.
    float* everywhere = products_.at(kSpan + 1, tile, 0);
    const bool wide = at.x + kSide <= tiles_.width;
    for (int c = 0; c < products_.channels; c += kLanes) {
      float* sum = everywhere + Matrices::offset(unsigned(c));
      S::store(sum, S::load(sum) + S::load(op_.bias + c));
      if (!wide || c + kLanes > products_.channels) {
        op_.upsample ? write<1, false>(at, tile, c) : write<0, false>(at, tile, c);
      } else {
        op_.upsample ? write<1, true>(at, tile, c) : write<0, true>(at, tile, c);
      }
    }
  }

  template <int kShift, bool kWhole>
  LOWLIGHT_INLINE void write(Corner at, int tile, int c) const {
    op_.residual.rows ? write<kShift, kWhole, true>(at, tile, c)
                      : write<kShift, kWhole, false>(at, tile, c);
  }

  template <int kShift, bool kWhole, bool kAdded>
  void write(Corner at, int tile, int c) const {
    const int64_t columns = tiles_.width - at.x;
    const int lanes = kWhole ? kLanes : std::min(kLanes, products_.channels - c);
    const int64_t first_row = at.n * op_.out.height + (at.y << kShift), left = at.x << kShift;
    const int64_t step = op_.out.pixel_stride, added_step = op_.residual.pixel_stride;
    float* const* targets = op_.out.rows + first_row;
    float* const* added = kAdded ? op_.residual.rows + first_row : nullptr;
    const float* source = products_.at(0, tile, c);
    const V slope = S::all(op_.slope);
    const auto get = [=](int i, int j)
                         LOWLIGHT_ALWAYS { return S::load(source + (kSpan * i + j) * kGroup); };
    const auto put = [=](int i, int j, V value) LOWLIGHT_ALWAYS {
      if (!kWhole && j >= columns) return;
      value = S::max(value * slope, value);
      LOWLIGHT_UNROLL
      for (int copy = 0; copy < 1 << 2 * kShift; ++copy) {
        const int y = (i << kShift) + copy / 2, x = (j << kShift) + copy % 2;
        V sum = value;
        if constexpr (kAdded) {
          const float* place = added[y] + (left * added_step + c) + x * added_step;
          sum += kWhole ? S::load(place) : S::load_first(place, lanes);
        }
        S::store_first(targets[y] + (left * step + c) + x * step, lanes, sum);
      }
    };
    const int rows = int(std::min<int64_t>(kSide, tiles_.height - at.y));
    transform_square<kSpan, kSide>(OfProducts{}, get, put, rows);
  }

  const Conv& op_;
  const Share& share_;
  const Tiles<kSide> tiles_;
  const Matrices products_, inputs_;
  Prefetcher prefetcher_;
};

}  // namespace

void conv(const Conv& op, const Share& share) {
  op.side == 4 ? Worker<4>(op, share).run() : Worker<6>(op, share).run();
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
