// The element types, and the wider type in which each is computed.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/portability.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace lowlight {

enum class DType { kFloat16, kBFloat16, kFloat32, kFloat64 };

template <class To, class From>
LOWLIGHT_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// The host conversions choose by selection, not by branching, so that loops over them vectorise.
struct Float16 {
  uint16_t bits;

  Float16() = default;

  LOWLIGHT_INLINE explicit Float16(float value) {
#ifdef __CUDA_ARCH__
    bits = __half_as_ushort(__float2half_rn(value));
#else
    const uint32_t word = bit_cast<uint32_t>(value), magnitude = word & 0x7fffffffu;
    // Adding 0.5 leaves the value, rounded to a multiple of 2^-24, in the low bits.
    const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) & 0x7ffu;
    const uint32_t normal = (magnitude - (112u << 23) + 0xfffu + ((magnitude >> 13) & 1u)) >> 13;
    const uint32_t finite = magnitude < (113u << 23) ? subnormal : normal;
    const uint32_t overflow = magnitude > 0x7f800000u ? 0x7e00u : 0x7c00u;
    bits = uint16_t(((word >> 16) & 0x8000u) | (magnitude < (143u << 23) ? finite : overflow));
#endif
  }

  LOWLIGHT_INLINE explicit operator float() const {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    const uint32_t magnitude = bits & 0x7fffu;
    const uint32_t subnormal = bit_cast<uint32_t>(float(int32_t(magnitude)) * 0x1p-24f);
    const uint32_t normal = (magnitude << 13) + ((magnitude < 0x7c00u ? 112u : 224u) << 23);
    return bit_cast<float>((bits & 0x8000u) << 16 | (magnitude < 0x400u ? subnormal : normal));
#endif
  }
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;

  LOWLIGHT_INLINE explicit BFloat16(float value) {
#ifdef __CUDA_ARCH__
    bits = __bfloat16_as_ushort(__float2bfloat16_rn(value));
#else
    const uint32_t word = bit_cast<uint32_t>(value);
    const uint32_t nearest_even = (word + 0x7fffu + ((word >> 16) & 1u)) >> 16;
    bits = uint16_t((word & 0x7fffffffu) > 0x7f800000u ? 0x7fc0u : nearest_even);
#endif
  }

  LOWLIGHT_INLINE explicit operator float() const { return bit_cast<float>(uint32_t(bits) << 16); }
};

template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class Real>
constexpr DType kWideDType = std::is_same_v<Real, double> ? DType::kFloat64 : DType::kFloat32;

inline DType wide_dtype(DType dtype) { return dtype == DType::kFloat64 ? dtype : DType::kFloat32; }

LOWLIGHT_INLINE int item_size(DType dtype) {
  return dtype == DType::kFloat64 ? 8 : dtype == DType::kFloat32 ? 4 : 2;
}

// Calls `function` with a value of the type in which `dtype` is stored.
template <class Function>
inline auto with_stored_type(DType dtype, Function&& function) {
  if (dtype == DType::kFloat32) return function(float{});
  if (dtype == DType::kFloat64) return function(double{});
  if (dtype == DType::kFloat16) return function(Float16{});
  return function(BFloat16{});
}

// Calls `function` with a value of the type in which `dtype` is computed.
template <class Function>
inline auto with_wide_type(DType dtype, Function&& function) {
  return dtype == DType::kFloat64 ? function(double{}) : function(float{});
}

}  // namespace lowlight
