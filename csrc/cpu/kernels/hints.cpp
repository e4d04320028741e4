// What the fluorescence denoiser is told. networks/fluorescence.py has it in torch.
#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/inference.h"
#include "cpu/kernels/pixel_rows.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

typedef float Block __attribute__((vector_size(16)));

LOWLIGHT_INLINE Block block_at(const Images& blocks, int64_t n, int64_t y, int64_t x) {
  Block block;
  memcpy(&block, blocks.at(n, y, x), sizeof block);
  return block;
}

LOWLIGHT_INLINE Block block_of(const Images& planes, int64_t n, int64_t y, int64_t x) {
  const float *upper = planes.at(n, 2 * y, 0) + 2 * x, *lower = upper + planes.row_stride;
  return Block{upper[0], upper[1], lower[0], lower[1]};
}

LOWLIGHT_INLINE float total(Block block) { return (block[0] + block[1]) + (block[2] + block[3]); }

// For each cell: the variance, and the squares of the difference's pixels and of its mean.
std::vector<Block> compared(const Hints& op) {
  const int64_t down = op.blocks.height / 2, across = op.blocks.width / 2;
  std::vector<Block> cells(size_t(op.mean.data ? op.blocks.count * down * across : 0));
  parallel_for(int64_t(cells.size()) / across, 16 * across, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t n = row / down, y = row % down;
      const float* told = op.told + n * kTold;
      for (int64_t x = 0; x < across; ++x) {
        Block levels{}, shifts{}, squares{};
        for (int k = 0; k < 4; ++k) {
          const Block own = block_at(op.blocks, n, 2 * y + k / 2, 2 * x + k % 2);
          const Block difference = block_of(op.mean, n, 2 * y + k / 2, 2 * x + k % 2) - own;
          levels += own, shifts += difference, squares += difference * difference;
        }
        const float shift = total(shifts) / 16, level = total(levels) / 16 + std::max(shift, 0.f);
        const float variance = told[0] + told[1] * std::max(level, 0.f);
        cells[size_t(row * across + x)] = Block{variance, total(squares) / 16, shift * shift};
      }
    }
  });
  return cells;
}

}  // namespace

void hints(const Hints& op) {
  const int64_t down = op.blocks.height / 2, across = op.blocks.width / 2;
  const std::vector<Block> cells = compared(op);
  parallel_for(op.blocks.count * down, 16 * across, [&](int64_t begin, int64_t end) {
    const auto [most_fine, most_slow, half, copy, calm, restless] = op.agreement;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t n = row / down, y = row % down;
      const float* told = op.told + n * kTold;
      const Block factors{told[2], told[3], told[4], told[5]};
      const auto column = [&](int64_t x) {
        const Block* at = &cells[size_t(row * across + std::clamp<int64_t>(x, 0, across - 1))];
        return at[y ? -across : 0] + at[0] + at[y + 1 < down ? across : 0];
      };
      for (int64_t x = 0; x < across; ++x) {
        float trust = 0, saved = 0, unrest = 0;
        if (op.mean.data) {
          const Block around = (column(x - 1) + column(x) + column(x + 1)) * (1.f / 9);
          const float variance = around[0] + 1e-20f, fine = around[1] / variance;
          const float slow = around[2] / (variance * factors[0] * factors[0] + 1e-20f);
          const float change = std::clamp(std::max(fine - most_fine, slow - most_slow), 0.f, 1e6f);
          const int64_t i = y * kCell / kMeanCell, j = x * kCell / kMeanCell;
          unrest = *op.unrest.at(n, i, j);
          trust = std::clamp((restless - unrest) / (restless - calm), 0.f, 1.f);
          trust /= 1 + (change / half) * (change / half);
          const float fresh = std::min(fine / copy, 1.f);
          saved = 1 - std::sqrt(1 - trust * (2 - trust) * fresh * (1 - *op.share.at(n, i, j)));
          unrest *= trust * fresh;
        }
        const float left = op.left.data ? std::sqrt(*op.left.at(n, y, x)) : 1;
        for (int k = 0; k < 4; ++k) {
          const int64_t i = 2 * y + k / 2, j = 2 * x + k % 2;
          const Block own = block_at(op.blocks, n, i, j);
          const float deviation = std::sqrt(told[0] + told[1] * std::max(total(own) / 4, 0.f));
          const Block difference =
              op.mean.data ? (block_of(op.mean, n, i, j) - own) * trust : Block{};
          const Block parts[] = {own, difference, factors * (deviation * left)};
          float* out = op.out.at(n, i, j);
          for (int part = 0; part < 3; ++part) memcpy(out + 4 * part, &parts[part], sizeof own);
          out[kHinted - 2] = deviation * saved, out[kHinted - 1] = deviation * unrest;
        }
      }
    }
  });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
