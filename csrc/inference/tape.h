// Records and plays tapes, whose numbers and addresses are NumPy's dense arrays.
#pragma once

#include "cpu/tape.h"
#include "inference/arguments.h"

namespace lowlight::cpu::binding {

inline void bind_tape(py::module_& module) {
  using Floats = py::array_t<float, py::array::c_style>;
  using Addresses = py::array_t<int64_t, py::array::c_style>;
  py::class_<Tape>(module, "Tape", py::module_local())
      .def(py::init<int64_t>())
      .def_property_readonly("floats", &Tape::floats)
      .def("constant",
           [](Tape& tape, const Floats& values) {
             return tape.constant(values.data(), values.size());
           })
      .def("add",
           [](Tape& tape, const std::string& name, const std::vector<Addresses>& given,
              std::array<int64_t, 4> sides) {
             std::vector<Tape::Operand> operands;
             for (const Addresses& each : given) {
               operands.push_back(tape.operand(each.data(), each.size()));
             }
             return tape.add(name, std::move(operands), sides);
           })
      .def(
          "play",
          [](const Tape& tape, Floats memory) {
            require(memory.size() >= tape.floats(), "memory", "is too small");
            float* const data = memory.mutable_data();
            const py::gil_scoped_release no_gil;
            inference().play(tape, data);
          },
          py::arg("memory").noconvert());
}

}  // namespace lowlight::cpu::binding
