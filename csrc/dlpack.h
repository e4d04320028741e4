// Reads the capsules that torch.utils.dlpack.to_dlpack makes. They are borrowed, never consumed.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>
#include <stdexcept>

#include "core/tensor.h"

namespace lowlight::dlpack {

constexpr int32_t kCpu = 1, kCuda = 2, kPinned = 3;

struct Device {
  int32_t type, index;
};

// The head of DLPack's DLManagedTensor, whose layout is fixed by that standard.
struct Header {
  char* data;
  Device device;
  int32_t ndim;
  uint8_t type_code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};

inline const Header& header(pybind11::handle capsule) {
  const void* pointer = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
  if (!pointer) throw pybind11::error_already_set();
  return *static_cast<const Header*>(pointer);
}

inline Device device(const Header& header) {
  const bool host = header.device.type == kCpu || header.device.type == kPinned;
  return host ? Device{kCpu, 0} : header.device;
}

constexpr uint8_t kUnsigned = 1, kFloat = 2, kBrainFloat = 4;

inline DType dtype(const Header& header) {
  if (header.lanes == 1) {
    if (header.type_code == kBrainFloat && header.bits == 16) return DType::kBFloat16;
    if (header.type_code == kFloat && header.bits == 16) return DType::kFloat16;
    if (header.type_code == kFloat && header.bits == 32) return DType::kFloat32;
    if (header.type_code == kFloat && header.bits == 64) return DType::kFloat64;
  }
  throw std::invalid_argument("tensors must be float16, bfloat16, float32 or float64");
}

// Missing axes are added in front, as broadcasting does. The caller checks the element type.
inline Tensor untyped_view(const Header& header) {
  if (header.ndim > 4) throw std::invalid_argument("tensors must have at most 4 axes");
  Tensor tensor{header.data + header.byte_offset, DType{}, {1, 1, 1, 1}, {}};
  int64_t dense_stride = 1;
  for (int from = header.ndim - 1, axis = 3; from >= 0; --from, --axis) {
    tensor.size[axis] = header.shape[from];
    tensor.stride[axis] = header.strides ? header.strides[from] : dense_stride;
    dense_stride *= header.shape[from];
  }
  if (tensor.numel() && !header.data) throw std::invalid_argument("a tensor has no storage");
  if (reinterpret_cast<uintptr_t>(tensor.data) % (header.bits / 8)) {
    throw std::invalid_argument("a tensor is not aligned to its element size; clone it first");
  }
  return tensor;
}

inline Tensor view(const Header& header) {
  const DType type = dtype(header);
  Tensor tensor = untyped_view(header);
  tensor.dtype = type;
  return tensor;
}

}  // namespace lowlight::dlpack
