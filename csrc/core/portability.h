#pragma once

#ifdef __CUDACC__
#define LOWLIGHT_INLINE __host__ __device__ __forceinline__
#define LOWLIGHT_UNROLL _Pragma("unroll")
#else
#define LOWLIGHT_INLINE inline __attribute__((always_inline))
#define LOWLIGHT_ALWAYS __attribute__((always_inline))  // For lambdas.
#define LOWLIGHT_UNROLL _Pragma("GCC unroll 16")
#endif
