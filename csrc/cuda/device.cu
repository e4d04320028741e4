#include "cuda/packs.cuh"

namespace lowlight::cuda {
namespace {

LOWLIGHT_KERNEL probe() {}

}  // namespace

int run_length(DType dtype) {
  return with_stored_type(dtype, [](auto stored) { return kRun<decltype(stored)>; });
}

// Asking about a kernel loads it, which fails for an old driver or an unknown architecture.
std::string problem(int device) {
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, probe);
  return status == cudaSuccess ? "" : cudaGetErrorString(status);
}

}  // namespace lowlight::cuda
