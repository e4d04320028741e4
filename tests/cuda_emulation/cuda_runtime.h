// Stands in for CUDA's header, so that the real kernel source compiles and runs on the host.
//
// Each thread of a block is a fiber that runs until it has to wait. Blocks alternate the order of
// their threads, so a missing barrier gives wrong values; a barrier that not all threads reach
// throws. Nothing is learnt here about streams or speed.
#pragma once

#include <math.h>

#include <cstdint>
#include <functional>

#define __global__
#define __device__
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(threads)

struct dim3 {
  unsigned x;
  dim3(unsigned count = 1) : x(count) {}
};

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

extern dim3 threadIdx, blockIdx, gridDim;

namespace emulation {
void run(dim3 grid, dim3 block, const std::function<void()>& kernel);
void barrier(int line);
double shuffle_down(double value, int distance);
}  // namespace emulation

#define __syncthreads() emulation::barrier(__LINE__)

template <class T>
T __shfl_down_sync(unsigned, T value, int distance) {
  return T(emulation::shuffle_down(double(value), distance));
}

enum cudaError_t { cudaSuccess };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };
using cudaStream_t = struct Stream*;
struct cudaFuncAttributes {};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline const char* cudaGetErrorString(cudaError_t) { return "no error"; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, void (*)()) { return cudaSuccess; }

// One processor, so that small tensors already give a block several tiles.
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = 1;
  return cudaSuccess;
}

template <class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Arguments...),
                               const Arguments&... arguments) {
  emulation::run(config->gridDim, config->blockDim, [&] { kernel(arguments...); });
  return cudaSuccess;
}
