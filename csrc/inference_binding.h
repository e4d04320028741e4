// Names the engine's kernels for Python. Every shape is checked before one runs.
#pragma once

#include "inference/layers.h"
#include "inference/passes.h"
#include "inference/tape.h"

namespace lowlight::cpu::binding {

inline void bind(py::module_& module) {
  module.def("chain", &chain);
  module.def("conv_backward", &conv_backward);
  module.def("differences", &differences);
  module.def("weighted_mean", &weighted_mean);
  module.def("to_blocks", &to_blocks);
  module.def("from_blocks", &from_blocks);
  module.def("convert", &convert);
  module.def("colour_hints", &colour_hints);
  module.def("colour_planes", &colour_planes);
  module.def("photo_output", &photo_output);
  module.def("standing_out", &standing_out);
  module.def("tame", &taming<&Inference::tame>);
  module.def("untame", &taming<&Inference::untame>);
  module.def("give_light", &give_light);
  module.def("hints", &hints);
  module.def("bound", &bound);
  module.def("micrograph_output", &micrograph_output);
  module.def("patch_features", &patch_features);
  module.def("measures", &measures);
  bind_tape(module);
}

}  // namespace lowlight::cpu::binding
