// Launching, and the ways in which the threads of a block work together.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "cuda/backend.h"

#define LOWLIGHT_KERNEL __global__ void __launch_bounds__(kThreads)

namespace lowlight::cuda {

constexpr int kWarp = 32, kThreads = 256;

template <class T>
struct Scalar {
  using Real = T;
  using Value = T;
  static LOWLIGHT_INLINE T log2(T x) { return ::log2(x); }
  static LOWLIGHT_INLINE T exp2(T x) { return ::exp2(x); }
  static LOWLIGHT_INLINE T sqrt(T x) { return ::sqrt(x); }
  static LOWLIGHT_INLINE bool any(bool holds) { return holds; }
};

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

// Queues `kernel` on the caller's device and stream, with at most `blocks` blocks.
template <class... Arguments>
void launch(const Context& context, void (*kernel)(Arguments...), int64_t blocks,
            const Arguments&... arguments) {
  constexpr int kBlocksPerProcessor = 32;
  int processors = 0;
  check(cudaSetDevice(context.device));
  check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, context.device));
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(unsigned(std::min<int64_t>(blocks, processors * kBlocksPerProcessor)));
  config.blockDim = dim3(kThreads);
  config.stream = reinterpret_cast<cudaStream_t>(context.stream);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// Calls `body(index)` for this block's share of `count` items.
template <class Body>
__device__ __forceinline__ void for_each_item(int64_t count, Body body) {
  for (int64_t index = blockIdx.x; index < count; index += gridDim.x) body(index);
}

// Shares a grid of cells among the threads, then waits for all of them. A cell goes to the same
// thread in every grid of the same size.
template <int kRows, int kColumns, class Body>
__device__ __forceinline__ void for_each_cell(Body body) {
  for (int cell = threadIdx.x; cell < kRows * kColumns; cell += kThreads) {
    body(cell / kColumns, cell % kColumns);
  }
  __syncthreads();
}

// The block's total, in thread 0. It adds in a fixed order, without atomics.
template <class Real>
__device__ __forceinline__ Real block_sum(Real value) {
  __shared__ Real of_warp[kThreads / kWarp];
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_down_sync(0xffffffffu, value, distance);
  }
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < kThreads / kWarp; ++warp) value += of_warp[warp];
  }
  __syncthreads();
  return value;
}

}  // namespace lowlight::cuda
