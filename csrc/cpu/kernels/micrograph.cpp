// The passes round the fluorescence denoiser. methods/fluorescence has each in torch too.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <mutex>
#include <utility>
#include <vector>

#include "cpu/inference.h"
#include "cpu/kernels/pixel_rows.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

using S = Simd<float>;
using V = S::Value;
constexpr int kLanes = S::kLanes;
constexpr float kLn2 = float(math::kLn2);

LOWLIGHT_INLINE V magnitude(V x) { return S::max(-x, x); }

LOWLIGHT_INLINE V clamp(V x, float lowest, float highest) {
  return S::min(S::max(x, S::all(lowest)), S::all(highest));
}

// Of a position that is at most one outside `size` pixels.
LOWLIGHT_INLINE int64_t mirrored(int64_t position, int64_t size) {
  return std::max<int64_t>(position < size ? std::min(std::abs(position), size - 1) : size - 2, 0);
}

// Calls `body(n, y)` for each row.
template <class Body>
void for_each_row(const Images& planes, Body body) {
  parallel_for(planes.count * planes.height, planes.width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row / planes.height, row % planes.height);
  });
}

// Calls `body(x, lanes)` for each vector from `begin` to `end`. Only the last can be partial.
template <class Body>
LOWLIGHT_INLINE void for_each_vector(int64_t begin, int64_t end, Body body) {
  for (; begin + kLanes <= end; begin += kLanes) body(begin, kLanes);
  if (begin < end) body(begin, int(end - begin));
}

float median(float a, float b, float c) {
  return std::max(std::min(a, b), std::min(std::max(a, b), c));
}

// Calls `found(lane, median)` for each of some pixels that is lone.
template <class Found>
void find_lone(const Taming& op, Position at, int lanes, Found found) {
  const Images& planes = op.values;
  const float* row = planes.at(at.n, at.y, 0);
  const float* above = planes.at(at.n, mirrored(at.y - 1, planes.height), 0);
  const float* below = planes.at(at.n, mirrored(at.y + 1, planes.height), 0);
  const auto column = [&](int64_t position) {
    const int64_t x = mirrored(position, planes.width);
    return median(above[x], row[x], below[x]);
  };
  for (int lane = 0; lane < lanes; ++lane) {
    const int64_t x = at.x + lane;
    if (!(std::abs(row[x]) > op.outlier)) continue;
    const float middle = median(column(x - 1), column(x), column(x + 1));
    if (std::abs(row[x]) > op.outlier * std::abs(middle)) found(lane, middle);
  }
}

// Averages each of `size` items, `step` apart, with those within two of it.
void smooth(const float* from, int64_t size, int64_t step, float* to) {
  for (int64_t i = 0; i < size; ++i) {
    const int64_t first = std::max<int64_t>(i - 2, 0), end = std::min(i + 3, size);
    float* sums = to + i * step;
    std::fill_n(sums, step, 0.f);
    for (int64_t j = first; j < end; ++j) {
      for (int64_t k = 0; k < step; ++k) sums[k] += from[j * step + k];
    }
    for (int64_t k = 0; k < step; ++k) sums[k] /= float(end - first);
  }
}

void transpose(const float* from, int64_t rows, int64_t columns, float* to) {
  for (int64_t y = 0; y < rows; ++y) {
    for (int64_t x = 0; x < columns; ++x) to[x * rows + y] = from[y * columns + x];
  }
}

Between<float> among_cells(int64_t pixel, int64_t cells) {
  return {(float(pixel) + 0.5f) / kLightCell - 0.5f, int(cells)};
}

// From the mean of its four neighbours, for any pixel within the planes.
float step_at(const Images& planes, int64_t n, int64_t y, int64_t x) {
  const auto at = [&](int64_t row, int64_t column) {
    return *planes.at(n, mirrored(row, planes.height), mirrored(column, planes.width));
  };
  return std::abs((at(y - 1, x) + at(y + 1, x) + at(y, x - 1) + at(y, x + 1)) / 4 - at(y, x));
}

bool is_isolated(const Images& planes, const Isolation& rule, Position at) {
  const float alike = rule.alike * step_at(planes, at.n, at.y, at.x);
  const int64_t bottom = std::min(at.y + rule.reach + 1, planes.height);
  const int64_t right = std::min(at.x + rule.reach + 1, planes.width);
  int count = 0;
  for (int64_t y = std::max<int64_t>(at.y - rule.reach, 0); y < bottom; ++y) {
    for (int64_t x = std::max<int64_t>(at.x - rule.reach, 0); x < right; ++x) {
      if (std::abs(y - at.y) <= 2 && std::abs(x - at.x) <= 2) continue;
      if (step_at(planes, at.n, y, x) > alike && ++count > rule.most) return false;
    }
  }
  return true;
}

}  // namespace

std::vector<int64_t> standing_out(const Images& planes, float floor, float gain, Isolation rule) {
  std::vector<int64_t> found;
  std::mutex mutex;
  const int64_t width = planes.width;
  for_each_row(planes, [&](int64_t n, int64_t y) {
    const float* row = planes.at(n, y, 0);
    const float* above = planes.at(n, mirrored(y - 1, planes.height), 0);
    const float* below = planes.at(n, mirrored(y + 1, planes.height), 0);
    const auto look = [&](int64_t x, int lanes, int64_t left, int64_t right) LOWLIGHT_ALWAYS {
      const auto load = [=](const float* from) { return S::load_first(from, lanes); };
      const V beside =
          (load(above + x) + load(below + x) + load(row + left) + load(row + right)) / 4;
      const V step = beside - load(row + x);
      const auto stands = step * step > S::max(beside, V{}) * gain + floor;
      if (!S::any(stands)) return;
      for (int lane = 0; lane < lanes; ++lane) {
        if (!stands[lane] || !is_isolated(planes, rule, {n, y, x + lane})) continue;
        const std::lock_guard<std::mutex> lock(mutex);
        found.push_back((n * planes.height + y) * width + x + lane);
      }
    };
    look(0, 1, 1, 1);
    for_each_vector(1, width - 1,
                    [&](int64_t x, int lanes) LOWLIGHT_ALWAYS { look(x, lanes, x - 1, x + 1); });
    look(width - 1, 1, width - 2, width - 2);
  });
  std::sort(found.begin(), found.end());
  return found;
}

void tame(const Taming& op) {
  const float knee = op.knee, lowest = std::min(knee, op.outlier);
  for_each_row(op.values, [&](int64_t n, int64_t y) {
    const float* row = op.values.at(n, y, 0);
    float* out = op.out.at(n, y, 0);
    for_each_vector(0, op.values.width, [&](int64_t x, int lanes) LOWLIGHT_ALWAYS {
      V value = S::load_first(row + x, lanes);
      if (S::any(magnitude(value) > S::all(lowest))) {
        find_lone(op, {n, y, x}, lanes, [&](int lane, float middle) { value[lane] = middle; });
        const V excess = S::log2(S::max(magnitude(value) / knee, S::all(1))) * kLn2;
        value = clamp(value, -knee, knee) * (1 + excess);
      }
      S::store_first(out + x, lanes, value);
    });
  });
}

void untame(const Taming& op) {
  const float knee = op.knee;
  for_each_row(op.values, [&](int64_t n, int64_t y) {
    const float* row = op.values.at(n, y, 0);
    float* out = op.out.at(n, y, 0);
    for_each_vector(0, op.values.width, [&](int64_t x, int lanes) LOWLIGHT_ALWAYS {
      const V own = S::load_first(row + x, lanes), tamed = S::load_first(out + x, lanes);
      if (!S::any((magnitude(tamed) > S::all(knee)) | (magnitude(own) > S::all(op.outlier))))
        return;
      const V excess = clamp(magnitude(tamed) / knee - 1, 0, 50);
      const V denoised = clamp(tamed, -knee, knee) * S::exp2(excess / kLn2);
      const V root = S::min(op.fully_denoised / magnitude(own), S::all(1));
      V value = root < S::all(1) ? own + (denoised - own) * (root * root) : denoised;
      find_lone(op, {n, y, x}, lanes, [&](int lane, float) { value[lane] = own[lane]; });
      S::store_first(out + x, lanes, value);
    });
  });
}

void give_light(const Light& op) {
  const int64_t height = op.noisy.height, width = op.noisy.width, count = op.noisy.count;
  const int64_t down = ceil_div(height, kLightCell), across = ceil_div(width, kLightCell);
  std::vector<float> lost(size_t(count * down * across));
  parallel_for(count * down, kLightCell * width, [&](int64_t begin, int64_t end) {
    std::vector<float> sums(size_t(across * kLightCell));
    for (int64_t row = begin; row < end; ++row) {
      const int64_t n = row / down, top = row % down * kLightCell;
      const int64_t rows = std::min<int64_t>(kLightCell, height - top);
      std::fill(sums.begin(), sums.end(), 0.f);
      for (int64_t y = top; y < top + rows; ++y) {
        const float *noisy = op.noisy.at(n, y, 0), *denoised = op.denoised.at(n, y, 0);
        for (int64_t x = 0; x < width; ++x) sums[size_t(x)] += noisy[x] - denoised[x];
      }
      for (int64_t cell = 0; cell < across; ++cell) {
        float sum = 0;
        for (int x = 0; x < kLightCell; ++x) sum += sums[size_t(cell * kLightCell + x)];
        const int64_t pixels = rows * std::min<int64_t>(kLightCell, width - cell * kLightCell);
        lost[size_t(row * across + cell)] = std::clamp(sum / float(pixels), -op.most, op.most);
      }
    }
  });

  std::vector<float> spare(size_t(down * across));
  for (float* cells = lost.data(); cells < lost.data() + lost.size(); cells += down * across) {
    for (const auto& [rows, columns] : {std::pair{down, across}, std::pair{across, down}}) {
      smooth(cells, rows, columns, spare.data());
      smooth(spare.data(), rows, columns, cells);
      smooth(cells, rows, columns, spare.data());
      transpose(spare.data(), rows, columns, cells);
    }
  }

  const Images& out = op.out;
  std::vector<Between<float>> columns;
  for (int64_t x = 0; x < out.width; ++x) columns.push_back(among_cells(op.left + x, across));
  parallel_for(count * out.height, out.width, [&](int64_t begin, int64_t end) {
    const Rows<float> widened(2, int(out.width));
    for (int64_t row = begin, known = -1; row < end; ++row) {
      const int64_t n = row / out.height, y = row % out.height;
      const Between<float> between = among_cells(op.top + y, down);
      for (int half = 0; half < 2 && known != n * down + between.first; ++half) {
        const float* cells =
            &lost[size_t((n * down + (half ? between.second : between.first)) * across)];
        for (int64_t x = 0; x < out.width; ++x) {
          const auto [first, second, share] = columns[size_t(x)];
          widened[half][x] = cells[first] + (cells[second] - cells[first]) * share;
        }
      }
      known = n * down + between.first;
      const float *upper = widened[0], *lower = widened[1], share = between.share;
      const float *denoised = op.denoised.at(n, op.top + y, op.left), scale = op.scale,
                  shift = op.shift;
      float* target = out.at(n, y, 0);
      for (int64_t x = 0; x < out.width; ++x) {
        target[x] = (denoised[x] + (upper[x] + (lower[x] - upper[x]) * share)) * scale + shift;
      }
    }
  });
}

void micrograph_output(const MicrographOutput& op) {
  const auto powered = [&](V x) LOWLIGHT_ALWAYS {
    return S::positive_power(S::max(x, V{}) + op.toe, S::all(op.exponent));
  };
  const float black = powered(V{})[0], span = powered(S::all(1))[0] - black;
  const float start = 1 - op.shoulder;
  const auto toned = [&](V x) LOWLIGHT_ALWAYS {
    const V lower = (powered(x) - black) / span;
    const auto high = lower > S::all(start);
    if (op.shoulder == 0 || !S::any(high)) return lower;
    const V beyond = S::positive_power(S::max(x, S::all(1)), S::all(op.exponent_beyond));
    const V lifted = S::min(lower, S::all(1)) * beyond, plain = S::min(lifted, S::all(1));
    const V excess = S::max((lifted - start) / (op.shoulder * op.tail), V{});
    const V rolled = 1 - op.shoulder * S::positive_power(1 + excess, S::all(-op.tail));
    return high ? plain + (rolled - plain) * op.share_rolled : lower;
  };
  for_each_run(op.pixels.count, op.pixels.height, op.pixels.width, [&] {
    return [&, rows = Rows<float>(1, kRun)](Position at, int count) {
      const float* noisy = op.noisy.at(at.n, at.y, at.x);
      const float* denoised = op.denoised.at(at.n, at.y, at.x);
      float* values = rows[0];
      for_each_vector(0, count, [&](int64_t x, int lanes) LOWLIGHT_ALWAYS {
        V value = S::load_first(denoised + x, lanes);
        if (op.amount != 1) value += (S::load_first(noisy + x, lanes) - value) * (1 - op.amount);
        S::store(values + x, clamp(toned(value), 0, 1));
      });
      write_values(&values, count, op.pixels, at);
    };
  });
}

void to_blocks(const Images& planes, const Images& blocks) {
  for_each_row(blocks, [&](int64_t n, int64_t y) {
    const float *upper = planes.at(n, 2 * y, 0), *lower = planes.at(n, 2 * y + 1, 0);
    for (int64_t x = 0; x < blocks.width; ++x) {
      const float block[] = {upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]};
      memcpy(blocks.at(n, y, x), block, sizeof block);
    }
  });
}

void from_blocks(const Images& blocks, const Images& changes, const Images& planes) {
  for_each_row(blocks, [&](int64_t n, int64_t y) {
    float *upper = planes.at(n, 2 * y, 0), *lower = planes.at(n, 2 * y + 1, 0);
    for (int64_t x = 0; x < blocks.width; ++x) {
      float sum[4];
      for (int k = 0; k < 4; ++k) sum[k] = blocks.at(n, y, x)[k] + changes.at(n, y, x)[k];
      memcpy(upper + 2 * x, sum, sizeof sum / 2);
      memcpy(lower + 2 * x, sum + 2, sizeof sum / 2);
    }
  });
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
