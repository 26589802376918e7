cmake_minimum_required(VERSION 3.24)
project(tensorferry LANGUAGES CXX)

option(TENSORFERRY_CUDA "Build the CUDA path (needs nvcc)" OFF)
option(TENSORFERRY_WERROR "Treat warnings as errors" OFF)
option(TENSORFERRY_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TENSORFERRY_NATIVE_TESTS "Build the programs in tests/native" OFF)
option(TENSORFERRY_FUZZ "Link the parser harness with libFuzzer (needs Clang)" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Fusing a multiply with an add would change last bits, and results must not depend on the CPU.
set(flags -ffp-contract=off -Wall -Wextra)
if(TENSORFERRY_WERROR)
  list(APPEND flags -Werror)
endif()
if(TENSORFERRY_SANITIZE)
  list(APPEND flags -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()
if(TENSORFERRY_FUZZ)
  list(APPEND flags -fsanitize=fuzzer-no-link)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags}>")

file(GLOB core_sources CONFIGURE_DEPENDS
  cpp/base/*.cpp cpp/io/*.cpp cpp/kernels/*.cpp cpp/tensor/*.cpp cpp/engine/*.cpp cpp/formats/*.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER core_sources EXCLUDE REGEX "no_avx2")
  file(GLOB x86_sources CONFIGURE_DEPENDS cpp/kernels/avx*/*.cpp)
endif()

find_package(Threads REQUIRED)
add_library(tensorferry_core STATIC ${core_sources} ${x86_sources})
target_include_directories(tensorferry_core PUBLIC cpp)
target_link_libraries(tensorferry_core PUBLIC Threads::Threads)

if(TENSORFERRY_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 75 80 90)
  endif()
  set(CMAKE_CUDA_STANDARD 20)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  target_sources(tensorferry_core PRIVATE cpp/cuda/pipeline.cpp cpp/cuda/runtime.cu)
  # The static runtime loads the driver on first use, so the module imports where there is none.
  target_link_libraries(tensorferry_core PRIVATE CUDA::cudart_static)
else()
  target_sources(tensorferry_core PRIVATE cpp/cuda/no_cuda.cpp)
  # The host test of the CUDA path links the real pipeline in place of this one object.
  set_source_files_properties(cpp/cuda/no_cuda.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS src/*.cpp)
  pybind11_add_module(_core NO_EXTRAS ${binding_sources})
  target_compile_definitions(_core PRIVATE TENSORFERRY_VERSION="${SKBUILD_PROJECT_VERSION}")
  target_link_libraries(_core PRIVATE tensorferry_core)
  # The bindings are not hot, and pybind11's headers are most of the build time.
  target_precompile_headers(_core PRIVATE <pybind11/pybind11.h> <pybind11/stl.h>)
  target_compile_options(_core PRIVATE $<$<CONFIG:Release>:-O1>)
  # The pickle machine is a template, so it is compiled with its bindings. GCC 12 crashes on a precompiled
  # header of another optimisation level.
  set_source_files_properties(src/pickle.cpp PROPERTIES
    COMPILE_OPTIONS $<$<CONFIG:Release>:-O2> SKIP_PRECOMPILE_HEADERS ON)
  install(TARGETS _core DESTINATION tensorferry)
endif()

if(TENSORFERRY_NATIVE_TESTS)
  add_subdirectory(tests/native)
endif()
