cmake_minimum_required(VERSION 3.24)
project(pgcore LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  set(default_builds neon)
else()
  set(default_builds v2 v3 v4)
endif()
set(PGCORE_BUILDS "${default_builds}" CACHE STRING "Any of: v2 v3 v4 neon emulated")
set(PGCORE_SANITIZE "" CACHE STRING "A value for -fsanitize=")
option(PGCORE_WERROR "Treat warnings as errors" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

add_library(settings INTERFACE)
target_include_directories(settings INTERFACE cpp python/pgcore/include)
target_link_libraries(settings INTERFACE Threads::Threads)

find_package(xsimd 14.1...<14.2 CONFIG QUIET)
if(xsimd_FOUND)
  target_link_libraries(settings INTERFACE xsimd)
else()
  # xsimd has no package on PyPI, but pythran's wheel carries its headers.
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('pythran').submodule_search_locations[0])"
    OUTPUT_VARIABLE pythran_dir OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  target_include_directories(settings SYSTEM INTERFACE "${pythran_dir}")
endif()

if(MSVC)
  set(flags_v2 /D__SSE4_2__)
  set(flags_v3 /arch:AVX2)
  set(flags_v4 /arch:AVX512)
else()
  set(flags_v2 -march=x86-64-v2)
  set(flags_v3 -march=x86-64-v3)
  # GCC 12 wrongly finds uninitialised values in its own AVX-512 header.
  set(flags_v4 -march=x86-64-v4 -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  # 16 lanes in plain C++, to test the AVX-512 layout on any CPU.
  set(flags_emulated -DXSIMD_WITH_EMULATED=1 "-DXSIMD_DEFAULT_ARCH=emulated<512>")
  # Neither -fno flag changes a result; they let the compiler vectorise plain loops.
  target_compile_options(settings INTERFACE -Wall -Wextra -Wshadow -Wno-psabi -fno-math-errno
                         -fno-trapping-math $<$<BOOL:${PGCORE_WERROR}>:-Werror>)
endif()
if(PGCORE_SANITIZE)
  target_compile_options(settings INTERFACE -fsanitize=${PGCORE_SANITIZE}
                         -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_link_options(settings INTERFACE -fsanitize=${PGCORE_SANITIZE})
endif()

pybind11_add_module(_cpu NO_EXTRAS cpp/bindings/cpu.cpp)
target_link_libraries(_cpu PRIVATE settings)
install(TARGETS _cpu DESTINATION pgcore/_base)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS cpp/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/cpp/bindings/[^/]*$")
file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
list(FILTER binding_sources EXCLUDE REGEX "/cpu.cpp$")
# Two large files compile much sooner than many that each read xsimd and pybind11.
set_source_files_properties(${core_sources} PROPERTIES UNITY_GROUP core)
set_source_files_properties(${binding_sources} PROPERTIES UNITY_GROUP bindings)

# The whole extension is built once for each instruction set, so the C++ needs no dispatch.
foreach(build IN LISTS PGCORE_BUILDS)
  pybind11_add_module(_core_${build} NO_EXTRAS ${core_sources} ${binding_sources})
  set_target_properties(_core_${build} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_compile_definitions(_core_${build} PRIVATE PGCORE_MODULE=_core_${build})
  target_compile_options(_core_${build} PRIVATE ${flags_${build}})
  target_link_libraries(_core_${build} PRIVATE settings)
  install(TARGETS _core_${build} DESTINATION pgcore/_base)
endforeach()
