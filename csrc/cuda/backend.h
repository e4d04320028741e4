// The face of the CUDA code, free of CUDA's own headers.
#pragma once

#include <string>

#include "core/backend.h"

namespace lowlight::cuda {

#include "core/kernels.inc"

// Why the kernels cannot run on `device`, or nothing if they can.
std::string problem(int device);

}  // namespace lowlight::cuda
