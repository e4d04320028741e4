#include "cpu/dispatch.h"

#include <atomic>
#include <stdexcept>

#ifdef __x86_64__
#include "cpu/x86.h"
#endif

namespace lowlight::cpu {

namespace baseline {
#include "core/kernels.inc"
#include "cpu/inference.inc"
}  // namespace baseline
#ifdef __x86_64__
namespace avx2 {
#include "core/kernels.inc"
#include "cpu/inference.inc"
}  // namespace avx2
namespace avx512 {
#include "core/kernels.inc"
#include "cpu/inference.inc"
}  // namespace avx512
#endif

namespace {

struct Build {
  const char* name;
  const Backend* backend;
  const Inference* inference;
};

std::vector<Build> runnable_builds() {
#if defined(__aarch64__)
  return {
      {"neon", &baseline::kBackend, &baseline::kInference}};  // Every 64-bit Arm processor has it.
#else
  std::vector<Build> builds = {{"baseline", &baseline::kBackend, &baseline::kInference}};
#ifdef __x86_64__
  if (runs_avx2()) builds.push_back({"avx2", &avx2::kBackend, &avx2::kInference});
  if (runs_avx512()) builds.push_back({"avx512", &avx512::kBackend, &avx512::kInference});
#endif
  return builds;
#endif
}

const std::vector<Build> kBuilds = runnable_builds();
std::atomic<const Build*> chosen{&kBuilds.back()};

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Build& build : kBuilds) names.emplace_back(build.name);
  return names;
}

std::string instruction_set() { return chosen.load()->name; }

void use_instruction_set(const std::string& name) {
  for (const Build& build : kBuilds) {
    if (name == build.name) return chosen.store(&build);
  }
  throw std::invalid_argument("this processor does not run the instruction set '" + name + "'");
}

const Backend& backend() { return *chosen.load()->backend; }

const Inference& inference() { return *chosen.load()->inference; }

}  // namespace lowlight::cpu
