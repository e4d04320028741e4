#include "cpu/tape.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>

#include "cpu/inference.h"

namespace lowlight::cpu {
namespace {

constexpr int64_t kLargest = 1 << 24;  // Places are counted in floats.

void require(bool holds, const char* problem) {
  if (!holds) throw std::invalid_argument(std::string("a tape ") + problem);
}

Operation named(const std::string& name) {
  static constexpr const char* kNames[] = {
      "copy",   "exp",  "expm1",   "log",    "log1p", "sqrt",    "floor",
      "round",  "add",  "sub",     "mul",    "div",   "minimum", "maximum",
      "lt",     "eq",   "where",   "sum",    "amin",  "amax",    "cumsum",
      "cummin", "sort", "argsort", "matmul", "take",  "count",   "patch_features"};
  static_assert(std::size(kNames) == size_t(Operation::kPatchFeatures) + 1);
  const auto found = std::find(std::begin(kNames), std::end(kNames), name);
  require(found != std::end(kNames), "has no such operation");
  return Operation(found - std::begin(kNames));
}

// Of each operand, and then of the result.
std::vector<int64_t> sizes_of(Operation operation, std::array<int64_t, 4> sides) {
  const auto [a, b, c, d] = sides;
  if (operation < Operation::kAdd) return {a, a};
  if (operation < Operation::kWhere) return {a, a, a};
  if (operation == Operation::kWhere) return {a, a, a, a};
  if (operation < Operation::kSumSoFar) return {a * b * c, a * c};
  if (operation < Operation::kProduct) return {a * b, a * b};
  if (operation == Operation::kProduct) return {a * b * c, a * c * d, a * b * d};
  if (operation == Operation::kTake) return {a, b, b};
  if (operation == Operation::kCount) return {a * b, a * b, a * c};
  constexpr int kPixels = kPatchSide * kPatchSide;
  return {a * 4 * kPixels, kPixels, kPatchFilters * kPatchSide, kPatchFilters * kPatchFilters,
          kPatchFilters,   1,       a * (kPatchFeatures + 1)};
}

}  // namespace

Tape::Tape(int64_t inputs) {
  require(inputs >= 0 && inputs <= kLargest, "has too many inputs");
  results_ = with_slack(inputs);
}

int64_t Tape::constant(const float* values, int64_t count) {
  const int64_t start = int64_t(constants_.size());
  require(start + count <= kLargest, "has too many constants");
  constants_.resize(size_t(start + with_slack(count)));
  std::copy_n(values, count, constants_.begin() + start);
  return kConstants + start;
}

Tape::Operand Tape::operand(const int64_t* addresses, int64_t count) const {
  Operand found{{}, count};
  const int64_t constants_end = kConstants + int64_t(constants_.size());
  for (int64_t i = 0; i < count; ++i) {
    const int64_t address = addresses[i];
    const bool is_constant = address >= kConstants;
    require(address >= 0 && address < (is_constant ? constants_end : results_) - kSlack,
            "reads what it does not hold");
    if (i && is_constant == (addresses[i - 1] >= kConstants)) {
      Run& run = found.runs.back();
      const int32_t stride = int32_t(address - addresses[i - 1]);
      if (run.count == 1 || run.stride == stride) {
        run.stride = stride, ++run.count;
        continue;
      }
    }
    found.runs.push_back({int32_t(address), 1, 1});
  }
  return found;
}

int64_t Tape::add(const std::string& name, std::vector<Operand> operands,
                  std::array<int64_t, 4> sides) {
  double work = 1;
  for (const int64_t side : sides) {
    require(side > 0 && side <= kLargest, "has an empty or too large step");
    work *= double(side);
  }
  require(work < 1e12, "has too large a step");
  const Operation operation = named(name);
  const std::vector<int64_t> sizes = sizes_of(operation, sides);
  require(sizes.size() == operands.size() + 1, "has a step with the wrong number of operands");
  // Sorting needs room for two rows of keys.
  int64_t gathered = operation == Operation::kSort ? 2 * with_slack(sides[1]) : 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    require(operands[i].size == sizes[i], "has an operand of the wrong size");
    gathered += with_slack(sizes[i]);
  }
  require(results_ + sizes.back() + gathered < kConstants / 8, "is too long");
  steps_.push_back({operation, std::move(operands), sides, results_});
  results_ += with_slack(sizes.back()), gathered_ = std::max(gathered_, gathered);
  return steps_.back().result;
}

}  // namespace lowlight::cpu
