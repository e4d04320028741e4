# Compiles for LOWLIGHT_ZIG_TARGET with PyPI's ziglang, which is Clang with the C and C++ libraries
# of every system. Included before project().
find_program(LOWLIGHT_ZIG zig PATH_SUFFIXES ziglang REQUIRED)
set(CMAKE_CXX_COMPILER ${LOWLIGHT_ZIG} c++)
# Without a target, Zig would use every instruction of the processor that builds.
set(CMAKE_CXX_COMPILER_TARGET ${LOWLIGHT_ZIG_TARGET})
# A trial link would take minutes, as Zig would compile its libraries once more for it.
set(CMAKE_CXX_COMPILER_WORKS ON)
set(CMAKE_CXX_ABI_COMPILED ON)
set(CMAKE_SIZEOF_VOID_P 8)
# Threads on macOS have 512 KiB of stack.
set(CMAKE_CXX_FLAGS_INIT "-g0 -Wframe-larger-than=131072 -Werror=frame-larger-than")
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-s")
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
# CMake insists on these tools, though it has no use for them here.
set(CMAKE_RC_COMPILER ${LOWLIGHT_ZIG})
set(CMAKE_INSTALL_NAME_TOOL ${LOWLIGHT_ZIG})
# The linker strips. Another system's `strip` would not know the format.
set(CMAKE_STRIP "" CACHE FILEPATH "")
