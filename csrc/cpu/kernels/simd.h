// Vectors as wide as the instruction set for which this file is being compiled.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "core/dtype.h"
#include "math/common.h"

namespace lowlight::cpu::LOWLIGHT_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

// For loops whose bodies fill the registers, which unrolling would only spill.
#define LOWLIGHT_ROLLED _Pragma("GCC unroll 1")

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
};

template <class T>
struct Simd {
  using Real = T;
  using Value = typename VectorOf<T>::type;
  static constexpr int kLanes = kVectorBytes / sizeof(T);

  static constexpr int round_up(int count) { return (count + kLanes - 1) / kLanes * kLanes; }

  static LOWLIGHT_INLINE Value all(T value) { return value - Value{}; }

  static LOWLIGHT_INLINE Value load(const T* source) {
    Value value;
    memcpy(&value, source, sizeof value);
    return value;
  }

  static LOWLIGHT_INLINE void store(T* target, Value value) {
    *reinterpret_cast<Unaligned*>(target) = value;
  }

  // These two touch only `count` elements of memory.
  static LOWLIGHT_INLINE Value load_first(const T* source, int count) {
    if (__builtin_constant_p(count) && count == kLanes) return load(source);
#ifdef __AVX512F__
    if constexpr (kSingle) return _mm512_maskz_loadu_ps(__mmask16((1 << count) - 1), source);
#elif defined(__AVX2__)
    if constexpr (kSingle) return _mm256_maskload_ps(source, first_lanes(count));
#endif
    if (count == kLanes) return load(source);
    Value value{};
    for (int i = 0; i < count; ++i) value[i] = source[i];
    return value;
  }

  static LOWLIGHT_INLINE void store_first(T* target, int count, Value value) {
    if (count == kLanes) return store(target, value);
#ifdef __AVX512F__
    if constexpr (kSingle) return _mm512_mask_storeu_ps(target, __mmask16((1 << count) - 1), value);
#elif defined(__AVX2__)
    if constexpr (kSingle) {  // In pieces, as AMD's masked store takes a dozen times as long.
      __m128 rest = _mm256_castps256_ps128(value);
      if (count & 4) _mm_storeu_ps(target, rest), rest = _mm256_extractf128_ps(value, 1);
      if (count & 2) memcpy(target + (count & 4), &rest, 8), rest = _mm_movehl_ps(rest, rest);
      if (count & 1) target[count - 1] = rest[0];
      return;
    }
#endif
    for (int i = 0; i < count; ++i) target[i] = value[i];
  }

  // Both give `b` if either is NaN, as one instruction does on x86.
  static LOWLIGHT_INLINE Value max(Value a, Value b) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    if constexpr (kSingle) return _mm256_max_ps(a, b);
#endif
    return a > b ? a : b;
  }

  static LOWLIGHT_INLINE Value min(Value a, Value b) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    if constexpr (kSingle) return _mm256_min_ps(a, b);
#endif
    return a < b ? a : b;
  }

  static LOWLIGHT_INLINE Value sqrt(Value x) {
    for (int i = 0; i < kLanes; ++i) x[i] = std::sqrt(x[i]);
    return x;
  }

  // Whether a comparison holds in some lane.
  template <class Mask>
  static LOWLIGHT_INLINE bool any(Mask holds) {
#ifdef __AVX512F__
    return _mm512_test_epi32_mask(__m512i(holds), __m512i(holds));
#elif defined(__AVX2__)
    return _mm256_movemask_epi8(__m256i(holds));
#else
    bool found = false;
    for (int i = 0; i < kLanes; ++i) found |= holds[i] != 0;
    return found;
#endif
  }

  // `value` in the first `count` lanes, and 0 in the rest.
  static LOWLIGHT_INLINE Value first(int count, Value value) {
    if (count >= kLanes) return value;
    Value lane{};
    for (int i = 0; i < kLanes; ++i) lane[i] = T(i);
    return lane < all(T(count)) ? value : Value{};
  }

  static LOWLIGHT_INLINE T total(Value value) {
    T sum = 0;
    for (int i = 0; i < kLanes; ++i) sum += value[i];
    return sum;
  }

  // For x >= 0 or NaN.
  static LOWLIGHT_INLINE Value log2(Value x) {
#ifndef __AVX512F__
    using Limits = std::numeric_limits<T>;
    if (!any(~((x >= all(Limits::min())) & (x <= all(Limits::max()))))) return log2_of_normal(x);
#endif
    Value exponent;
    const Value mantissa = split(x, exponent);
    return log2_near_one(mantissa) + exponent;
  }

  // For finite x that are neither 0 nor subnormal, in half the time.
  static LOWLIGHT_INLINE Value log2_of_normal(Value x) {
#ifdef __AVX512F__
    return log2(x);
#else
    const Words biased = (Words(x) + (Word(1) << (kMantissaBits - 1))) >> kMantissaBits;
    const Value exponent = Value(biased + Words(all(kRounder))) - (kRounder + kBias);
    return log2_near_one(Value(Words(x) - ((biased - kBias) << kMantissaBits))) + exponent;
#endif
  }

  static LOWLIGHT_INLINE Value exp2(Value x) {
#ifndef __AVX512F__
    if (!any(~(max(-x, x) < all(kModest)))) return exp2_of_modest(x);
#endif
    const Value limit = all(T(2 * kBias - 4));  // Past overflow and underflow alike.
    x = max(-limit, min(limit, x));
    const Value shifted = x + kRounder, whole = shifted - kRounder;
    const Value series = exp2_near_zero(x - whole);
#ifdef __AVX512F__
    if constexpr (kSingle) {
      return _mm512_maskz_scalef_ps(0xffff, series, whole);
    } else {
      return _mm512_maskz_scalef_pd(0xff, series, whole);
    }
#else
    // Two factors, as 2^whole alone may not be a normal number.
    const Words biased = Words(shifted) - Words(all(kRounder)) + 2 * kBias, half = biased >> 1;
    return series * Value(half << kMantissaBits) * Value((biased - half) << kMantissaBits);
#endif
  }

  // Within this of 0, a power of two is a normal number.
  static constexpr T kModest = T(std::numeric_limits<T>::max_exponent - 4);

  static LOWLIGHT_INLINE Value exp2_of_modest(Value x) {
    const Value shifted = x + kRounder;
    const Value series = exp2_near_zero(x - (shifted - kRounder));
    return Value(Words(series) + (Words(shifted) << kMantissaBits));
  }

  // Results that would not be normal stay just within that range.
  static LOWLIGHT_INLINE Value bounded_exp2(Value x) {
    return exp2_of_modest(min(max(x, all(-kModest)), all(kModest)));
  }

  // For normal, finite bases.
  static LOWLIGHT_INLINE Value positive_power(Value base, Value exponent) {
    return bounded_exp2(exponent * log2_of_normal(base));
  }

 private:
  static constexpr bool kSingle = std::is_same_v<T, float>;
  static constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
  using Word = std::conditional_t<kSingle, uint32_t, uint64_t>;
  using Words = typename VectorOf<Word>::type;
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  static constexpr Word kBias = std::numeric_limits<T>::max_exponent - 1;
  // Adding this rounds to a whole number, which then stands in the low bits.
  static constexpr T kRounder = T(Word(3) << (kMantissaBits - 1));

#if defined(__AVX2__) && !defined(__AVX512F__)
  static LOWLIGHT_INLINE __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
#endif

  struct Taylor {
    T term[14] = {};
    constexpr Taylor() {
      double value = 1;
      for (int k = 0; k < 14; ++k) {
        term[k] = T(value);
        value *= math::kLn2 / (k + 1);
      }
    }
  };

  // log(m) = 2 atanh(s), whose series converges fast for m near 1.
  static LOWLIGHT_INLINE Value log2_near_one(Value m) {
    const Value s = (m - T(1)) / (m + T(1)), square = s * s;
    constexpr int kTerms = kSingle ? 5 : 12;
    Value series = all(T(2 / math::kLn2 / (2 * kTerms - 1)));
    LOWLIGHT_UNROLL
    for (int k = kTerms - 2; k >= 0; --k)
      series = series * square + T(2 / math::kLn2 / (2 * k + 1));
    return series * s;
  }

  static LOWLIGHT_INLINE Value exp2_near_zero(Value x) {
    constexpr int kDegree = kSingle ? 7 : 13;
    constexpr Taylor kTaylor;
    // Two chains, of even and of odd powers, as the length of a chain sets the speed.
    const Value square = x * x;
    Value odd = all(kTaylor.term[kDegree]), even = all(kTaylor.term[kDegree - 1]);
    LOWLIGHT_UNROLL
    for (int k = kDegree - 2; k > 1; k -= 2) {
      odd = odd * square + kTaylor.term[k], even = even * square + kTaylor.term[k - 1];
    }
    return (even * square + (odd * square + kTaylor.term[1]) * x) + T(1);
  }

  // x = mantissa * 2^exponent, with the mantissa in [0.75, 1.5). For 0, infinity and NaN the
  // exponent is the logarithm.
  static LOWLIGHT_INLINE Value split(Value x, Value& exponent) {
#ifdef __AVX512F__
    Value mantissa;
    if constexpr (kSingle) {
      mantissa = _mm512_maskz_getmant_ps(0xffff, x, _MM_MANT_NORM_p75_1p5, _MM_MANT_SIGN_zero);
      exponent = _mm512_maskz_getexp_ps(0xffff, x);
    } else {
      mantissa = _mm512_maskz_getmant_pd(0xff, x, _MM_MANT_NORM_p75_1p5, _MM_MANT_SIGN_zero);
      exponent = _mm512_maskz_getexp_pd(0xff, x);
    }
    exponent = mantissa < all(1) ? exponent + T(1) : exponent;
    return mantissa;
#else
    const Value infinity = all(std::numeric_limits<T>::infinity());
    const auto subnormal = x < all(std::numeric_limits<T>::min());
    const Words bits = Words(subnormal ? x * T(Word(1) << kMantissaBits) : x);
    const Words biased = (bits + (Word(1) << (kMantissaBits - 1))) >> kMantissaBits;
    exponent = Value(biased + Words(all(kRounder))) -
               (subnormal ? all(kRounder + kBias + kMantissaBits) : all(kRounder + kBias));
    exponent = x < infinity ? exponent : x;
    exponent = x == Value{} ? -infinity : exponent;
    return Value(bits - ((biased - kBias) << kMantissaBits));
#endif
  }
};

}  // namespace lowlight::cpu::LOWLIGHT_ISA
