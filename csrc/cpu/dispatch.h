// Picks, at run time, one of the builds of the CPU kernels.
#pragma once

#include <string>
#include <vector>

#include "core/backend.h"
#include "cpu/inference.h"

namespace lowlight::cpu {

// Those that this processor runs, fastest last.
std::vector<std::string> instruction_sets();

std::string instruction_set();
void use_instruction_set(const std::string& name);

const Backend& backend();
const Inference& inference();

}  // namespace lowlight::cpu
