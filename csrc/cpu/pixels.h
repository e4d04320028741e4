// Users' pixels, in whatever type and order they come, and the values that networks work on.
#pragma once

#include <cstdint>

#include "core/portability.h"

namespace lowlight::cpu {

enum class Sample {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kUint64,
  kInt64,
  kFloat32,
  kFloat64
};

constexpr int kMostChannels = 3;

// An N×C×H×W view, in which a pixel is black + span * value.
struct Pixels {
  char* data = nullptr;
  Sample sample = Sample::kFloat32;
  int64_t count = 0, channels = 0, height = 0, width = 0;
  int64_t image_stride = 0, channel_stride = 0, row_stride = 0, pixel_stride = 0;  // In samples.
  double black[kMostChannels] = {}, span[kMostChannels] = {};

  template <class T>
  LOWLIGHT_INLINE T* at(int64_t n, int64_t y, int64_t x) const {
    return reinterpret_cast<T*>(data) + n * image_stride + y * row_stride + x * pixel_stride;
  }
};

// The same values in other units. Integers round, and all types saturate.
struct Conversion {
  Pixels from, to;
  bool clamp;  // The values, to 0..1.
};

}  // namespace lowlight::cpu
