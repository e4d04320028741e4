cmake_minimum_required(VERSION 3.25)
if(LOWLIGHT_ZIG_TARGET)
  include(cmake/zig.cmake)
endif()
project(lowlight_ext LANGUAGES CXX)
if(LOWLIGHT_ZIG_TARGET AND APPLE)
  set(CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS -shared)  # Zig cannot link a bundle.
endif()

option(LOWLIGHT_CUDA "Build the CUDA kernels if nvcc is found" ON)
option(LOWLIGHT_STRICT "Fail on compiler warnings and on register spills" OFF)
option(LOWLIGHT_EMULATION "Also build the CUDA kernels for the host, for the tests" OFF)
option(LOWLIGHT_ASAN "Build the host code with AddressSanitizer" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
# Link-time optimisation would mix the instruction sets. Saying so also spares pybind11's trials.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

if(MSVC)
  message(FATAL_ERROR "The kernels need GCC or Clang. `pip install .` fetches a Clang by itself.")
endif()
include(cmake/cuda.cmake)

if(CMAKE_CROSSCOMPILING)
  find_package(Python REQUIRED COMPONENTS Development.Module)
  set(Python_SOABI ${SKBUILD_SOABI})
else()
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
endif()
set(PYBIND11_NOPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)

set(csrc ${PROJECT_SOURCE_DIR}/csrc)
include_directories(${csrc})
file(GLOB kernel_sources CONFIGURE_DEPENDS ${csrc}/cpu/kernels/*.cpp)
file(GLOB host_sources CONFIGURE_DEPENDS ${csrc}/core/*.cpp ${csrc}/cpu/*.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS ${csrc}/cuda/*.cu)

if(LOWLIGHT_STRICT)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Werror>"
    "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xptxas=--warn-on-spills,--warning-as-error>")
endif()
if(LOWLIGHT_ASAN)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=address;-g>")
  add_link_options(-fsanitize=address)
endif()

add_library(host OBJECT ${host_sources})
set(cpu_objects $<TARGET_OBJECTS:host>)
set(cpu_targets host)

# Builds are linked oldest instruction set first: of an inline function that several of them
# hold, the linker keeps the first copy, which all of those builds can then run.
macro(add_cpu_build isa)
  add_library(${isa} OBJECT ${kernel_sources})
  target_compile_definitions(${isa} PRIVATE LOWLIGHT_ISA=${isa})
  target_compile_options(${isa} PRIVATE -ffp-contract=fast -fno-trapping-math -fno-math-errno
    ${ARGN})
  list(APPEND cpu_objects $<TARGET_OBJECTS:${isa}>)
  list(APPEND cpu_targets ${isa})
endmacro()

add_cpu_build(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  add_cpu_build(avx2 -mavx2 -mfma -mf16c)
  add_cpu_build(avx512 -mavx2 -mfma -mf16c -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()

function(add_native_module name)
  Python_add_library(${name} MODULE WITH_SOABI ${csrc}/binding.cpp ${ARGN})
  # A compiler type of our own keeps pybind11 from sharing its state, and with it our exceptions,
  # with torch, whose C++ library need not be ours. Python's headers define MS_WIN64 for MSVC only.
  target_compile_definitions(${name} PRIVATE LOWLIGHT_MODULE=${name}
    PYBIND11_COMPILER_TYPE="lowlight" $<$<PLATFORM_ID:Windows>:MS_WIN64=>)
  target_link_libraries(${name} PRIVATE ${cpu_objects} pybind11::headers ${CMAKE_DL_LIBS})
  add_dependencies(${name} ${cpu_targets})
  install(TARGETS ${name} DESTINATION lowlight_ext)
endfunction()

if(NOT no_cuda)
  add_native_module(_native ${cuda_sources})
  target_compile_definitions(_native PRIVATE LOWLIGHT_WITH_CUDA
    LOWLIGHT_CUDA_MEMORY=dlpack::kCuda LOWLIGHT_CUDA_VERSION="${CMAKE_CUDA_COMPILER_VERSION}")
  # Keeps our static CUDA runtime and torch's own from resolving to each other.
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
else()
  add_native_module(_native)
  target_compile_definitions(_native PRIVATE LOWLIGHT_CUDA_VERSION="" LOWLIGHT_NO_CUDA="${no_cuda}")
endif()

if(LOWLIGHT_EMULATION)
  add_subdirectory(tests/cuda_emulation)
endif()
