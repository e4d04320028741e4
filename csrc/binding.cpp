// The one Python module. Every op is called as op(allocate, stream, *arguments), with tensors as
// DLPack capsules; `allocate(bytes)` returns the capsule of a float64 vector of that size.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "core/ops.h"
#include "cpu/dispatch.h"
#include "cpu/pages.h"
#include "cpu/parallel.h"
#include "dlpack.h"
#include "inference_binding.h"

#ifdef LOWLIGHT_WITH_CUDA
#include "cuda/backend.h"
#endif

namespace py = pybind11;

namespace lowlight {
namespace {

const Backend& backend_for(dlpack::Device device) {
#ifdef LOWLIGHT_WITH_CUDA
  // The tests build this module again with the CUDA kernels emulated on the host.
  if (device.type == LOWLIGHT_CUDA_MEMORY) return cuda::kBackend;
#endif
  if (device.type == dlpack::kCpu) return cpu::backend();
  throw std::invalid_argument("this build has no kernels for the tensors' device");
}

std::string cuda_problem([[maybe_unused]] int device) {
#ifdef LOWLIGHT_WITH_CUDA
  return cuda::problem(device);
#else
  return "lowlight-ext has no CUDA kernels: " LOWLIGHT_NO_CUDA;
#endif
}

// Converts the arguments of one call, and sees to it that all its tensors share a device.
class Call {
 public:
  double convert(double value) const { return value; }

  Tensor convert(const py::capsule& capsule) {
    const dlpack::Header& header = dlpack::header(capsule);
    const dlpack::Device own = dlpack::device(header);
    if (device_ && (own.type != device_->type || own.index != device_->index)) {
      throw std::invalid_argument("all tensors must be on one device");
    }
    device_ = own;
    return dlpack::view(header);
  }

  Ops::Wanted convert(const std::optional<py::capsule>& capsule) {
    return capsule ? Ops::Wanted(convert(*capsule)) : std::nullopt;
  }

  Ops ops(const py::function& allocate, uintptr_t stream) {
    const auto scratch = [this, &allocate](size_t bytes) {
      const py::gil_scoped_acquire gil;
      const Tensor words = convert(scratch_.emplace_back(allocate(bytes)));
      const bool dense = words.numel() == 1 || (words.numel() && words.stride[kW] == 1);
      if (!dense || words.dtype != DType::kFloat64 || size_t(words.size[kW]) * 8 < bytes) {
        throw std::invalid_argument("allocate() returned too little memory");
      }
      return words.data;
    };
    return {backend_for(*device_), {device_->index, stream, scratch}};
  }

 private:
  std::optional<dlpack::Device> device_;
  std::vector<py::capsule> scratch_;
};

template <class T>
using FromPython = std::conditional_t<
    std::is_same_v<T, Tensor>, py::capsule,
    std::conditional_t<std::is_same_v<T, Ops::Wanted>, std::optional<py::capsule>, T>>;

template <class... Arguments>
auto bound(void (Ops::*op)(Arguments...) const) {
  return [op](const py::function& allocate, uintptr_t stream,
              const FromPython<Arguments>&... arguments) {
    Call call;
    const std::tuple<Arguments...> converted{call.convert(arguments)...};
    const Ops ops = call.ops(allocate, stream);
    const py::gil_scoped_release no_gil;
    std::apply([&](const Arguments&... values) { (ops.*op)(values...); }, converted);
  };
}

}  // namespace
}  // namespace lowlight

PYBIND11_MODULE(LOWLIGHT_MODULE, module) {
  using namespace lowlight;
  module.def("power_map", bound(&Ops::power_map));
  module.def("power_map_backward", bound(&Ops::power_map_backward));
  module.def("polynomial", bound(&Ops::polynomial));
  module.def("polynomial_backward", bound(&Ops::polynomial_backward));
  module.def("log_gradient_loss", bound(&Ops::log_gradient_loss));
  module.def("log_gradient_loss_backward", bound(&Ops::log_gradient_loss_backward));
  module.def("ssim", bound(&Ops::ssim));
  module.def("ssim_backward", bound(&Ops::ssim_backward));
  module.def("tone_grid", bound(&Ops::tone_grid));
  module.def("tone_grid_backward", bound(&Ops::tone_grid_backward));

  cpu::binding::bind(module);

  module.def("prefer_huge_pages", &cpu::prefer_huge_pages);
  module.def("borrow_threads", &cpu::borrow_threads);
  module.def("instruction_sets", &cpu::instruction_sets);
  module.def("instruction_set", &cpu::instruction_set);
  module.def("use_instruction_set", &cpu::use_instruction_set);
  module.def("cuda_problem", &cuda_problem);
  module.attr("cuda_version") = LOWLIGHT_CUDA_VERSION;
}
