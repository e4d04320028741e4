// Runs a network's layers together, each a band of rows ahead of the next. What passes between
// them lies in rings of rows, which stay in the cache where whole images would not.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/inference.h"

namespace lowlight::cpu {

// The rows of images, for as long as this lives.
class RowTable {
 public:
  explicit RowTable(const Images& images);
  operator Features() const;

 private:
  Images images_;
  std::vector<float*> rows_;
};

struct Layer {
  enum Kind { kConv, kGated, kRowMeans } kind;
  // Numbers of earlier values, or -1: a Conv's x, joined and residual, or the members of the
  // others in their order.
  int sources[3];
  Conv conv;  // But for its features.
};

// The values are the inputs, and then each layer's result. The caller has checked their shapes.
// Those without data are kept in rings.
class Chain {
 public:
  Chain(std::vector<Images> values, std::vector<Layer> layers, int threads);

  int64_t floats_needed() const;
  void run(float* memory) const;

 private:
  // Some rows of a layer's tiles, or of its pixels if it has no tiles.
  struct Band {
    int layer;
    int64_t first, rows;
  };

  // How a layer's rows of tiles relate to rows of pixels.
  struct Rows {
    int64_t side, height, per_image, per_band, done = 0;
    int threads;
  };

  void schedule(int layer, int64_t rows);
  int64_t pixel_rows_done(int layer) const;
  int64_t first_read(int layer, int source, int64_t row) const;
  int64_t end_of_reads(int layer, int source, int64_t end) const;
  int64_t scratch_per_thread() const;
  int result_of(int layer) const { return int(values_.size() - layers_.size()) + layer; }

  std::vector<Images> values_;
  std::vector<Layer> layers_;
  int threads_;
  std::vector<Rows> rows_;
  std::vector<int64_t> ring_rows_;  // For each value.
  std::vector<Band> bands_;
};

}  // namespace lowlight::cpu
