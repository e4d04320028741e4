// Moves runs of a row between Pixels and a buffer of values for each channel.
#pragma once

#include <algorithm>

#include "cpu/kernels/rows.h"
#include "cpu/pixels.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

struct Position {
  int64_t n, y, x;
};

void read_values(const Pixels& from, Position at, int count, float* const* channels);
void write_values(const float* const* channels, int count, const Pixels& to, Position at);

// Gives each thread a `make()`, and calls that with each run of the thread's rows.
template <class Make>
void for_each_run(int64_t images, int64_t height, int64_t width, Make make) {
  parallel_for(images * height, width, [&](int64_t begin, int64_t end) {
    auto body = make();
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t x = 0; x < width; x += kRun) {
        body(Position{row / height, row % height, x}, int(std::min<int64_t>(width - x, kRun)));
      }
    }
  });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
