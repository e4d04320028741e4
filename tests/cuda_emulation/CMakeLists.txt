# The binding again, with the CUDA kernels compiled for the host and given the CPU's tensors.
set(wrappers)
foreach(source ${cuda_sources})
  get_filename_component(name ${source} NAME_WE)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "#include \"${source}\"\n")
  list(APPEND wrappers ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
endforeach()

add_native_module(_emulated fibers.cpp ${wrappers})
target_include_directories(_emulated PRIVATE .)
target_compile_definitions(_emulated PRIVATE
  LOWLIGHT_WITH_CUDA LOWLIGHT_CUDA_MEMORY=dlpack::kCpu LOWLIGHT_CUDA_VERSION="emulated")
# A GPU faults on a misaligned 16-byte access, and so must the emulation.
target_compile_options(_emulated PRIVATE
  -O1 -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error)
