// Reads a bilateral grid along runs of a row.
#pragma once

#include <vector>

#include "core/grid.h"
#include "cpu/kernels/rows.h"
#include "math/tone_grid.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

template <class Real>
class Slicer {
 public:
  using S = Simd<Real>;
  using V = typename S::Value;

  explicit Slicer(const Slicing& slicing)
      : slicing_(slicing),
        // A spare bin and a spare column let every node have a next one.
        pitch_(2 * (slicing.depth + 1)),
        size_(pitch_ * (slicing.columns.nodes + 1)),
        nodes_(3, size_) {}

  // Moves to a run of at most kRun pixels.
  void start(int64_t n, int64_t y, int64_t x, int count) {
    if (x != x_ || count > count_) place_columns(x, count);
    const Between<double> row = slicing_.rows[y];
    if (n != n_ || row.first != row_) {
      load_nodes(n, row.first, nodes_[0]);
      load_nodes(n, row.second, nodes_[1]);
      n_ = n, row_ = row.first;
    }
    const int end = offsets_[size_t(count - 1)] + 2 * pitch_;
    for (int i = offsets_[0] / S::kLanes * S::kLanes; i < end; i += S::kLanes) {
      const V upper = S::load(nodes_[0] + i), lower = S::load(nodes_[1] + i);
      S::store(nodes_[2] + i, upper + (lower - upper) * Real(row.share));
    }
  }

  // Writes the tones of the run's pixels, and if `kSlopes` how they change with the guide.
  template <bool kSlopes = false>
  void slice(const Real* guide, int count, math::Tones<Real*> tones,
             math::Tones<Real*> slopes = {}) {
    const Real intervals = Real(slicing_.depth - 1);
    const int last = std::max(slicing_.depth - 2, 0);
    for (int i = 0; i < count; ++i) {  // Between<Real>, in a form that vectorises.
      const Real position = (guide[i] > 0 ? guide[i] : 0) * intervals;
      const int bin = std::min(int(position), last);
      bins_[size_t(i)] = offsets_[size_t(i)] + 2 * bin;
      tones.gain[i] = position - Real(bin);
    }
    const Real *nodes = nodes_[2], *shares = shares_.data();
    const int* bins = bins_.data();
    for (int i = 0; i < count; ++i) {
      const Pair left = *reinterpret_cast<const Pair*>(nodes + bins[i]);
      const Pair right = *reinterpret_cast<const Pair*>(nodes + bins[i] + pitch_);
      const Pair both = left + (right - left) * shares[i];
      const Pair step = Pair{both[2], both[3], both[2], both[3]} - both;
      const Pair sliced = both + step * tones.gain[i];
      tones.gain[i] = sliced[0], tones.saturation[i] = sliced[1];
      if (kSlopes) slopes.gain[i] = step[0] * intervals, slopes.saturation[i] = step[1] * intervals;
    }
  }

  // Turns the light of the run's pixels into their results, in place.
  void tone(Real* const (&colours)[math::kColours], int count) {
    const math::Tones<Real*> tones{buffers_[1], buffers_[2]};
    if (slicing_.depth == 1 && slicing_.columns.nodes == 1) {
      std::fill_n(tones.gain, S::round_up(count), nodes_[2][0]);
      std::fill_n(tones.saturation, S::round_up(count), nodes_[2][1]);
    } else {
      for (int i = 0; i < count; i += S::kLanes) {
        const V light[] = {S::load(colours[0] + i), S::load(colours[1] + i),
                           S::load(colours[2] + i)};
        S::store(buffers_[0] + i, math::guide<S>(light));
      }
      slice(buffers_[0], count, tones);
    }
    for (int i = 0; i < count; i += S::kLanes) {
      V pixel[] = {S::load(colours[0] + i), S::load(colours[1] + i), S::load(colours[2] + i)};
      math::tone<S>(pixel, {S::load(tones.gain + i), S::load(tones.saturation + i)});
      for (int c = 0; c < math::kColours; ++c) S::store(colours[c] + i, pixel[c]);
    }
  }

 private:
  // The gain and saturation of two neighbouring bins.
  typedef Real Pair
      __attribute__((vector_size(4 * sizeof(Real)), aligned(sizeof(Real)), may_alias));

  void place_columns(int64_t x, int count) {
    x_ = x, count_ = count;
    for (int i = 0; i < count; ++i) {
      const Between<double> column = slicing_.columns[x + i];
      offsets_[size_t(i)] = column.first * pitch_;
      shares_[size_t(i)] = Real(column.share);
    }
  }

  void load_nodes(int64_t n, int row, Real* target) {
    const int depth = slicing_.depth, columns = slicing_.columns.nodes;
    Real* values = nodes_[2];
    for (int channel = 0; channel < 2 * depth; ++channel) {
      gather(slicing_.grid, {n, channel, row, 0}, columns, values);
      Real* first = target + channel % depth * 2 + channel / depth;
      for (int column = 0; column < columns; ++column) first[column * pitch_] = values[column];
    }
  }

  const Slicing& slicing_;
  int pitch_, size_;
  Rows<Real> nodes_;  // The rows of nodes above and below, and what lies between them.
  Rows<Real> buffers_{3, kRun};
  std::vector<int> offsets_ = std::vector<int>(kRun), bins_ = offsets_;
  std::vector<Real> shares_ = std::vector<Real>(kRun);
  int64_t n_ = -1, x_ = -1;
  int row_ = -1, count_ = 0;
};

}  // namespace lowlight::cpu::LOWLIGHT_ISA
