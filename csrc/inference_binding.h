// Binds the inference kernels. Images are N×H×W×C buffers, and every shape is checked here.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <optional>
#include <stdexcept>
#include <string>

#include "cpu/dispatch.h"

namespace lowlight::cpu::binding {

namespace py = pybind11;

enum Use { kRead = 0, kWrite = 1, kIntegersToo = 2 };

inline void require(bool holds, const char* name, const char* problem) {
  if (!holds) throw std::invalid_argument(std::string(name) + " " + problem);
}

inline Images images(const char* name, const py::buffer& buffer, int use) {
  const py::buffer_info info = buffer.request(use & kWrite);
  const bool integers = info.format == "B" || info.format == "H";
  require(info.format == "f" || (integers && use & kIntegersToo), name, "has the wrong dtype");
  require(info.ndim == 4 && info.size > 0, name, "must have four axes, none of them empty");
  require(info.shape[2] < 1 << 28 && info.shape[3] <= 4096, name, "is too large");
  require(info.shape[3] == 1 || info.strides[3] == info.itemsize, name, "must be channels-last");
  const auto stride = [&](size_t axis) { return info.strides[axis] / info.itemsize; };
  const Sample sample = !integers            ? Sample::kFloat32
                        : info.itemsize == 1 ? Sample::kUint8
                                             : Sample::kUint16;
  return {info.ptr,      sample,    info.shape[0], info.shape[1], info.shape[2],
          info.shape[3], stride(0), stride(1),     stride(2)};
}

inline void require_shape(const char* name, const Images& actual, std::array<int64_t, 4> shape) {
  const std::array own = {actual.count, actual.height, actual.width, actual.channels};
  require(own == shape, name, "has the wrong shape");
}

inline const float* floats(const char* name, const py::buffer& buffer, int64_t count) {
  const py::buffer_info info = buffer.request();
  const bool dense = info.format == "f" && info.ndim == 1 && info.strides[0] == 4;
  require(dense && info.size == count, name, "must be a float32 vector that fits the channels");
  return static_cast<const float*>(info.ptr);
}

inline Images rgb_rows(const py::buffer& buffer, int use, int64_t count) {
  const Images pixels = images("pixels", buffer, use | kIntegersToo);
  require_shape("pixels", pixels, {count, pixels.height, pixels.width, 3});
  require(pixels.width == 1 || pixels.pixel_stride == 3, "pixels", "must have dense rows");
  return pixels;
}

inline void conv(const py::buffer& x, const py::buffer& filters, const py::buffer& bias,
                 const std::optional<py::buffer>& residual, const py::buffer& out, float slope,
                 bool zero_padding, bool halve, bool twice) {
  const Images from = images("x", x, kRead), to = images("out", out, kWrite);
  const std::array shape = {from.count, from.height >> halve << twice, from.width >> halve << twice,
                            to.channels};
  require_shape("out", to, shape);
  const Images added = residual ? images("residual", *residual, kRead) : Images{};
  if (residual) require_shape("residual", added, shape);
  const int64_t padded = ceil_div(to.channels, kGroup) * kGroup;
  const float* weights = floats("filters", filters, kPoints * padded * from.channels);
  const float* biases = floats("bias", bias, padded);
  const py::gil_scoped_release no_gil;
  inference().conv({from, added, to, weights, biases, slope, zero_padding, halve, twice});
}

inline void photo_input(const py::buffer& pixels, const py::buffer& blocks, float scale, float gain,
                        std::array<float, 2> cues) {
  const Images to = images("blocks", blocks, kWrite), from = rgb_rows(pixels, kRead, to.count);
  const bool covers = 2 * to.height >= from.height && 2 * to.width >= from.width;
  require(covers && to.channels == kPhotoInputs, "blocks", "has the wrong shape");
  const py::gil_scoped_release no_gil;
  inference().photo_input({from, to, scale, gain, {cues[0], cues[1]}});
}

inline void photo_output(const py::buffer& blocks, const py::buffer& advice,
                         const py::buffer& pixels, int top, int left, float change_weight,
                         float exponent_weight, float gain, float new_gain, float scale,
                         std::array<float, 3> log2_balance) {
  const Images from = images("blocks", blocks, kRead), advised = images("advice", advice, kRead);
  const Images to = rgb_rows(pixels, kWrite, from.count);
  require(from.channels == kPhotoInputs, "blocks", "has the wrong shape");
  require_shape("advice", advised, {from.count, from.height, from.width, kPhotoOutputs});
  const bool inside = top + to.height <= 2 * from.height && left + to.width <= 2 * from.width;
  require(top >= 0 && left >= 0 && inside, "pixels", "must lie within the blocks");
  const auto [red, green, blue] = log2_balance;
  const py::gil_scoped_release no_gil;
  inference().photo_output({from,
                            advised,
                            to,
                            top,
                            left,
                            change_weight,
                            exponent_weight,
                            gain,
                            new_gain,
                            scale,
                            {red, green, blue}});
}

inline void bind(py::module_& module) {
  module.def("conv", &conv);
  module.def("photo_input", &photo_input);
  module.def("photo_output", &photo_output);
}

}  // namespace lowlight::cpu::binding
