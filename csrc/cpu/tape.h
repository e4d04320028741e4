// Arithmetic on few numbers, recorded once by engine/tracing.py and then run in one call.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace lowlight::cpu {

// Each step reads dense operands, and writes a dense result. Their shapes follow from its `sides`.
enum class Operation {
  // (a) for each operand and the result. Comparisons give 0 or 1.
  kCopy,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSqrt,
  kFloor,
  kRound,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMinimum,
  kMaximum,
  kLess,
  kEqual,
  kWhere,
  // (a, b, c) to (a, c).
  kSum,
  kLeast,
  kMost,
  // Along the rows of (a, b).
  kSumSoFar,
  kLeastSoFar,
  kSort,
  kOrder,
  kProduct,  // (a, b, c) by (a, c, d).
  kTake,     // Of (a), at (b) places, which are held within it.
  kCount,    // At (a, b) places, (a, b) weights add up to (a, c).
  kPatchFeatures,
};

class Tape {
 public:
  // Addresses from this one on are those of constants. The others lie in a call's own memory.
  static constexpr int64_t kConstants = 1 << 30;
  static constexpr int64_t kSlack = 16;  // Floats after each operand, so that whole vectors fit.

  struct Run {
    int32_t start, stride, count;
  };
  struct Operand {
    std::vector<Run> runs;
    int64_t size;
  };
  struct Step {
    Operation operation;
    std::vector<Operand> operands;
    std::array<int64_t, 4> sides;
    int64_t result;
  };

  // The memory starts with so many inputs.
  explicit Tape(int64_t inputs);

  // Each returns the address of its first number.
  int64_t constant(const float* values, int64_t count);
  int64_t add(const std::string& name, std::vector<Operand> operands, std::array<int64_t, 4> sides);

  Operand operand(const int64_t* addresses, int64_t count) const;

  const std::vector<Step>& steps() const { return steps_; }
  const float* constants() const { return constants_.data(); }
  // After the results come the operands that a step has to gather.
  int64_t results() const { return results_; }
  int64_t floats() const { return results_ + gathered_; }

 private:
  std::vector<Step> steps_;
  std::vector<float> constants_;
  int64_t results_, gathered_ = 0;
};

constexpr int64_t with_slack(int64_t count) {
  return (count + 2 * Tape::kSlack - 1) / Tape::kSlack * Tape::kSlack;
}

}  // namespace lowlight::cpu
