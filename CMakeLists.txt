cmake_minimum_required(VERSION 3.25)
project(lowlight_ext LANGUAGES CXX)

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

if(LOWLIGHT_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(LOWLIGHT_CUDA AND CMAKE_CUDA_COMPILER)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Newer GPUs compile the PTX for 90 when they first use it.
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  endif()
  enable_language(CUDA)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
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
  # NO_EXTRAS keeps link-time optimisation from mixing the instruction sets.
  pybind11_add_module(${name} NO_EXTRAS ${csrc}/binding.cpp ${ARGN})
  target_compile_definitions(${name} PRIVATE LOWLIGHT_MODULE=${name})
  target_link_libraries(${name} PRIVATE ${cpu_objects} ${CMAKE_DL_LIBS})
  add_dependencies(${name} ${cpu_targets})
  install(TARGETS ${name} DESTINATION lowlight_ext)
endfunction()

if(LOWLIGHT_CUDA AND CMAKE_CUDA_COMPILER)
  add_native_module(_native ${cuda_sources})
  target_compile_definitions(_native PRIVATE LOWLIGHT_WITH_CUDA
    LOWLIGHT_CUDA_MEMORY=dlpack::kCuda LOWLIGHT_CUDA_VERSION="${CMAKE_CUDA_COMPILER_VERSION}")
  # Keeps our static CUDA runtime and torch's own from resolving to each other.
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
else()
  add_native_module(_native)
  target_compile_definitions(_native PRIVATE LOWLIGHT_CUDA_VERSION="")
endif()

if(LOWLIGHT_EMULATION)
  add_subdirectory(tests/cuda_emulation)
endif()
