// Runs the steps of a tape.
#include "cpu/tape.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cpu/inference.h"
#include "cpu/kernels/simd.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#include "cpu/inference.inc"

namespace {

using V = Simd<float>;
using Value = V::Value;
constexpr int kLanes = V::kLanes;
static_assert(kLanes <= Tape::kSlack);

// A dense operand, or with a step of 0 one vector that stands for all of it.
struct Source {
  const float* data;
  int64_t step;

  LOWLIGHT_INLINE Value operator[](int64_t i) const { return V::load(data + i * step); }
};

// It may write up to a vector beyond the run.
LOWLIGHT_INLINE void copy_run(const float* from, Tape::Run run, float* to) {
  if (run.stride == 1) {
    for (int i = 0; i < run.count; i += kLanes) V::store(to + i, V::load(from + i));
  } else if (run.stride == 0) {
    for (int i = 0; i < run.count; i += kLanes) V::store(to + i, V::all(*from));
  } else {
    for (int64_t i = 0; i < run.count; ++i) to[i] = from[i * run.stride];
  }
}

LOWLIGHT_INLINE Value ln(Value x) {
  return x < Value{} ? V::all(NAN) : V::log2(x) * float(math::kLn2);
}

LOWLIGHT_INLINE Value exp(Value x) { return V::exp2(x * float(1 / math::kLn2)); }

LOWLIGHT_INLINE Value expm1(Value x) {
  Value series{};
  LOWLIGHT_UNROLL
  for (int k = 7; k; --k) series = (series + 1.f) * x * (1.f / float(k));
  return V::max(x, -x) < V::all(0.35f) ? series : exp(x) - 1.f;
}

// The second term gives back what the sum has rounded away.
LOWLIGHT_INLINE Value log1p(Value x) {
  const Value sum = x + 1.f;
  return ln(sum) + (V::max(x, -x) < V::all(1) ? (x - (sum - 1.f)) / sum : Value{});
}

template <class Function>
LOWLIGHT_INLINE Value by_lane(Value x, Function function) {
  for (int i = 0; i < kLanes; ++i) x[i] = function(x[i]);
  return x;
}

template <class Combine>
void reduce(const float* in, int64_t outer, int64_t count, int64_t inner, float start, float* out,
            Combine combine) {
  for (int64_t row = 0; row < outer; ++row, in += count * inner, out += inner) {
    if (inner > 1) {
      for (int64_t i = 0; i < inner; i += kLanes) {
        Value all = V::all(start);
        for (int64_t k = 0; k < count; ++k) all = combine(all, V::load(in + k * inner + i));
        V::store(out + i, all);
      }
      continue;
    }
    float one = start;
    int64_t k = 0;
    if (count >= kLanes) {
      Value all = V::all(start);
      for (; k + kLanes <= count; k += kLanes) all = combine(all, V::load(in + k));
      for (int i = 0; i < kLanes; ++i) one = combine(one, float(all[i]));
    }
    for (; k < count; ++k) one = combine(one, in[k]);
    *out = one;
  }
}

template <class Combine>
void scan(const float* in, int64_t rows, int64_t count, float* out, Combine combine) {
  for (int64_t i = 0; i < rows * count; i += count) {
    float so_far = out[i] = in[i];
    for (int64_t k = i + 1; k < i + count; ++k) out[k] = so_far = combine(so_far, in[k]);
  }
}

// Each number goes to its rank, which is counted. That has no branch, and is quickest if few.
void rank(const float* in, int64_t count, bool places, float* out) {
  std::fill_n(out, count, places ? 0 : NAN);
  Value lanes;
  for (int i = 0; i < kLanes; ++i) lanes[i] = float(i);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Value own = V::load(in + i), place = lanes + float(i);
    Value ranks{};
    for (int64_t k = 0; k < count; ++k) {
      const Value other = V::all(in[k]);
      const auto before = (other < own) | ((other == own) & (V::all(float(k)) < place));
      ranks += before ? V::all(1) : Value{};
    }
    for (int k = 0; k < std::min<int64_t>(kLanes, count - i); ++k) {
      out[int64_t(ranks[k])] = places ? place[k] : own[k];
    }
  }
}

// By radix. The keys are integers in the order of the floats, and kept in floats' memory.
void sort(const float* in, int64_t count, float* keys, float* others, float* out) {
  const auto key_at = [](const float* place) {
    uint32_t bits;
    memcpy(&bits, place, sizeof bits);
    return bits ^ (bits >> 31 ? ~0u : 1u << 31);
  };
  uint32_t starts[4][256] = {};
  for (int64_t i = 0; i < count; ++i) {
    for (int digit = 0; digit < 4; ++digit) ++starts[digit][key_at(in + i) >> 8 * digit & 255];
  }
  float* const targets[] = {keys, others, keys, out};
  for (int digit = 0; digit < 4; in = targets[digit++]) {
    uint32_t total = 0;
    for (uint32_t& each : starts[digit]) total += std::exchange(each, total);
    for (int64_t i = 0; i < count; ++i) {
      memcpy(targets[digit] + starts[digit][key_at(in + i) >> 8 * digit & 255]++, in + i, 4);
    }
  }
}

template <int kRows, int kVectors>
void multiply_block(const float* left, const float* right, int64_t depth, int64_t width, int last,
                    float* out) {
  Value sums[kRows][kVectors] = {};
  for (int64_t k = 0; k < depth; ++k) {
    LOWLIGHT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Value each = V::load(right + k * width + v * kLanes);
      LOWLIGHT_UNROLL
      for (int row = 0; row < kRows; ++row) sums[row][v] += each * left[row * depth + k];
    }
  }
  LOWLIGHT_UNROLL
  for (int row = 0; row < kRows; ++row) {
    LOWLIGHT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      V::store_first(out + row * width + v * kLanes, v + 1 < kVectors ? kLanes : last,
                     sums[row][v]);
    }
  }
}

template <int kVectors>
void multiply_columns(const float* left, const float* right, int64_t rows, int64_t depth,
                      int64_t width, int last, float* out) {
  constexpr int kRows = kRegisters / 4;
  int64_t row = 0;
  const auto blocks = [&](auto multiply, int step) {
    for (; row + step <= rows; row += step) {
      multiply(left + row * depth, right, depth, width, last, out + row * width);
    }
  };
  blocks(multiply_block<kRows, kVectors>, kRows);
  blocks(multiply_block<4, kVectors>, 4);
  blocks(multiply_block<1, kVectors>, 1);
}

void multiply(const float* left, const float* right, int64_t rows, int64_t depth, int64_t width,
              float* out) {
  for (int64_t x = 0; x < width; x += 2 * kLanes) {
    const int columns = int(std::min<int64_t>(width - x, 2 * kLanes));
    (columns > kLanes ? multiply_columns<2>
                      : multiply_columns<1>)(left, right + x, rows, depth, width,
                                             (columns - 1) % kLanes + 1, out + x);
  }
}

LOWLIGHT_INLINE int64_t place_in(float place, int64_t count) {
  return place > 0 ? int64_t(std::min(place, float(count - 1))) : 0;
}

void run_step(const Tape::Step& step, const Source* in, float* spare, float* out) {
  const int64_t a = step.sides[0], b = step.sides[1], c = step.sides[2], d = step.sides[3];
  const Source x = in[0], y = in[1], z = in[2];
  const auto each = [=](auto function) {
    for (int64_t i = 0; i < a; i += kLanes) V::store(out + i, function(i));
  };
  const auto plus = [](auto p, auto q) { return p + q; };
  const auto least = [](auto p, auto q) { return p < q ? p : q; };
  const auto most = [](auto p, auto q) { return p > q ? p : q; };
  const auto floor = [](float p) { return std::floor(p); };
  const auto round = [](float p) { return std::nearbyint(p); };
  constexpr int64_t kFew = 128;
  // clang-format off
  switch (step.operation) {
    case Operation::kCopy: return each([=](int64_t i) { return x[i]; });
    case Operation::kExp: return each([=](int64_t i) { return exp(x[i]); });
    case Operation::kExpm1: return each([=](int64_t i) { return expm1(x[i]); });
    case Operation::kLog: return each([=](int64_t i) { return ln(x[i]); });
    case Operation::kLog1p: return each([=](int64_t i) { return log1p(x[i]); });
    case Operation::kSqrt: return each([=](int64_t i) { return V::sqrt(x[i]); });
    case Operation::kFloor: return each([=](int64_t i) { return by_lane(x[i], floor); });
    case Operation::kRound: return each([=](int64_t i) { return by_lane(x[i], round); });
    case Operation::kAdd: return each([=](int64_t i) { return x[i] + y[i]; });
    case Operation::kSubtract: return each([=](int64_t i) { return x[i] - y[i]; });
    case Operation::kMultiply: return each([=](int64_t i) { return x[i] * y[i]; });
    case Operation::kDivide: return each([=](int64_t i) { return x[i] / y[i]; });
    case Operation::kMinimum: return each([=](int64_t i) { return V::min(x[i], y[i]); });
    case Operation::kMaximum: return each([=](int64_t i) { return V::max(x[i], y[i]); });
    case Operation::kLess: return each([=](int64_t i) { return x[i] < y[i] ? V::all(1) : Value{}; });
    case Operation::kEqual: return each([=](int64_t i) { return x[i] == y[i] ? V::all(1) : Value{}; });
    case Operation::kWhere: return each([=](int64_t i) { return x[i] != Value{} ? y[i] : z[i]; });
    case Operation::kSum: return reduce(x.data, a, b, c, 0, out, plus);
    case Operation::kLeast: return reduce(x.data, a, b, c, INFINITY, out, least);
    case Operation::kMost: return reduce(x.data, a, b, c, -INFINITY, out, most);
    case Operation::kSumSoFar: return scan(x.data, a, b, out, plus);
    case Operation::kLeastSoFar: return scan(x.data, a, b, out, least);
    // clang-format on
    case Operation::kSort:
    case Operation::kOrder:
      for (int64_t i = 0; i < a * b; i += b) {
        if (step.operation == Operation::kSort && b > kFew) {
          sort(x.data + i, b, spare, spare + with_slack(b), out + i);
        } else {
          rank(x.data + i, b, step.operation == Operation::kOrder, out + i);
        }
      }
      return;
    case Operation::kProduct:
      for (int64_t i = 0; i < a; ++i) {
        multiply(x.data + i * b * c, y.data + i * c * d, b, c, d, out + i * b * d);
      }
      return;
    case Operation::kTake:
      for (int64_t i = 0; i < b; ++i) out[i] = x.data[place_in(y.data[i], a)];
      return;
    case Operation::kCount:
      std::fill_n(out, a * c, 0.f);
      for (int64_t row = 0; row < a; ++row) {
        for (int64_t i = row * b; i < (row + 1) * b; ++i) {
          out[row * c + place_in(x.data[i], c)] += y.data[i];
        }
      }
      return;
    case Operation::kPatchFeatures: {
      constexpr int kSide = 2 * kPatchSide, kCount = kPatchFeatures + 1;
      const Images patches{const_cast<float*>(x.data), a, kSide, kSide, 1, kSide * kSide, kSide, 1};
      const Images features{out, a, 1, 1, kCount, kCount, kCount, kCount};
      return patch_features(
          {patches, features, y.data, z.data, in[3].data, in[4].data, *in[5].data});
    }
  }
}

}  // namespace

void play(const Tape& tape, float* memory) {
  const auto at = [&](int64_t address) {
    return address < Tape::kConstants ? memory + address
                                      : tape.constants() + (address - Tape::kConstants);
  };
  for (const Tape::Step& step : tape.steps()) {
    Source sources[6] = {}, *source = sources;
    float* spare = memory + tape.results();
    for (const Tape::Operand& operand : step.operands) {
      const Tape::Run first = operand.runs[0];
      if (operand.runs.size() == 1 && first.stride == 1) {
        *source++ = {at(first.start), 1};
      } else if (operand.runs.size() == 1 && !first.stride && step.operation <= Operation::kWhere) {
        V::store(spare, V::all(*at(first.start)));
        *source++ = {spare, 0}, spare += Tape::kSlack;
      } else {
        float* next = spare;
        for (const Tape::Run run : operand.runs)
          copy_run(at(run.start), run, next), next += run.count;
        *source++ = {spare, 1}, spare += with_slack(operand.size);
      }
    }
    run_step(step, sources, spare, memory + step.result);
  }
}

}  // namespace lowlight::cpu::LOWLIGHT_ISA
