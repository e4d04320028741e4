#include "core/blocks.h"
#include "cpu/kernels/rows.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

void without_pattern(const Context&, const WithoutPattern& op) {
  const int64_t height = op.x.size[kH], width = op.x.size[kW];
  parallel_for(op.x.size[kN] * height, op.x.size[kC] * width, [&](int64_t begin, int64_t end) {
    with_stored_type(op.x.dtype, [&](auto stored) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t x = 0; x < width; ++x) {
          block_without_pattern<decltype(stored)>(op, row / height, row % height, x);
        }
      }
    });
  });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
