// Asks the processor itself: with Zig, __builtin_cpu_supports finds no features on Windows.
#pragma once

#include <cpuid.h>

namespace lowlight::cpu {

inline bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// Whether the processor has these features of leaf 7, and the system saves these registers.
inline bool runs_vectors(unsigned features, unsigned registers) {
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d)) return false;
  if (!has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return false;
  __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  return has_all(a, registers) && __get_cpuid_count(7, 0, &a, &b, &c, &d) && has_all(b, features);
}

constexpr unsigned kAvxRegisters = 0x06, kAvx512Registers = 0xe6;

inline bool runs_avx2() { return runs_vectors(bit_AVX2, kAvxRegisters); }

inline bool runs_avx512() {
  return runs_vectors(bit_AVX2 | bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL,
                      kAvx512Registers);
}

}  // namespace lowlight::cpu
