// Checks the arguments of the engine's kernels. Images are N×C×H×W DLPack capsules with their
// channels last in memory, and users' pixels are NumPy arrays.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "cpu/dispatch.h"
#include "dlpack.h"

namespace lowlight::cpu::binding {

namespace py = pybind11;

inline void require(bool holds, const char* name, const char* problem) {
  if (!holds) throw std::invalid_argument(std::string(name) + " " + problem);
}

inline Images images(const char* name, const py::capsule& capsule) {
  const dlpack::Header& header = dlpack::header(capsule);
  const bool floats = header.type_code == dlpack::kFloat && header.bits == 32;
  require(header.lanes == 1 && floats, name, "has the wrong dtype");
  require(dlpack::device(header).type == dlpack::kCpu, name, "must be on the CPU");
  const Tensor x = dlpack::untyped_view(header);
  require(x.numel() > 0, name, "is empty");
  require(x.size[kC] == 1 || x.stride[kC] == 1, name, "must be channels-last");
  require(x.size[kW] < 1 << 28 && x.size[kC] <= 4096, name, "is too large");
  return {static_cast<float*>(x.data),
          x.size[kN],
          x.size[kH],
          x.size[kW],
          x.size[kC],
          x.stride[kN],
          x.stride[kH],
          x.stride[kW]};
}

template <class View>
std::array<int64_t, 4> shape_of(const View& x) {
  return {x.count, x.height, x.width, x.channels};
}

template <class View>
void require_shape(const char* name, const View& actual, std::array<int64_t, 4> shape) {
  require(shape_of(actual) == shape, name, "has the wrong shape");
}

inline float* floats(const char* name, const py::capsule& capsule, int64_t count) {
  const Images vector = images(name, capsule);
  const bool flat = vector.count * vector.channels * vector.height == 1 && vector.pixel_stride == 1;
  require(flat && vector.width == count, name, "must be a vector that fits the channels");
  return vector.at(0, 0, 0);
}

inline Images planes(const char* name, const py::capsule& capsule) {
  const Images found = images(name, capsule);
  require(found.channels == 1, name, "must have one channel");
  require(found.width == 1 || found.pixel_stride == 1, name, "must have dense rows");
  return found;
}

// An N×C×H×W array, and each channel's black and white.
using GivenPixels = std::pair<py::array, std::vector<std::array<double, 2>>>;

inline Sample sample_of(const char* name, const py::dtype& dtype) {
  static constexpr std::tuple<char, int, Sample> kKnown[] = {
      {'u', 1, Sample::kUint8},  {'i', 1, Sample::kInt8},   {'u', 2, Sample::kUint16},
      {'i', 2, Sample::kInt16},  {'u', 4, Sample::kUint32}, {'i', 4, Sample::kInt32},
      {'u', 8, Sample::kUint64}, {'i', 8, Sample::kInt64},  {'f', 4, Sample::kFloat32},
      {'f', 8, Sample::kFloat64}};
  const bool native = dtype.attr("isnative").cast<bool>();
  for (const auto& [kind, size, sample] : kKnown) {
    if (native && dtype.kind() == kind && dtype.itemsize() == size) return sample;
  }
  throw std::invalid_argument(std::string(name) + " has the wrong dtype");
}

inline Pixels pixels(const char* name, const GivenPixels& given, bool written) {
  const auto& [array, ranges] = given;
  Pixels found{static_cast<char*>(const_cast<void*>(array.data())), sample_of(name, array.dtype())};
  require(array.ndim() == 4 && array.size() > 0, name, "must be N×C×H×W, and not empty");
  require(array.shape(1) <= kMostChannels && array.shape(3) < 1 << 28, name, "is too large");
  require(int64_t(ranges.size()) == array.shape(1), name, "must have a range for each channel");
  require(!written || array.writeable(), name, "is read-only");
  const int64_t size = array.itemsize();
  int64_t* const sizes[] = {&found.count, &found.channels, &found.height, &found.width};
  int64_t* const strides[] = {&found.image_stride, &found.channel_stride, &found.row_stride,
                              &found.pixel_stride};
  bool aligned = reinterpret_cast<uintptr_t>(found.data) % uintptr_t(size) == 0;
  for (int axis = 0; axis < 4; ++axis) {
    *sizes[axis] = array.shape(axis), *strides[axis] = array.strides(axis) / size;
    aligned &= array.shape(axis) == 1 || array.strides(axis) % size == 0;
  }
  require(aligned, name, "is not aligned");
  for (size_t c = 0; c < ranges.size(); ++c) {
    found.black[c] = ranges[c][0], found.span[c] = ranges[c][1] - ranges[c][0];
  }
  return found;
}

}  // namespace lowlight::cpu::binding
