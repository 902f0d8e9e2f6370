# Decides whether this build has the GPU path, sets BRAID_WITH_CUDA, and prepares the compiler.

set(BRAID_CUDA AUTO CACHE STRING "Build the GPU path: ON, OFF, or AUTO (whenever nvcc exists)")
set(BRAID_WITH_CUDA OFF)
if(NOT BRAID_CUDA)
  return()
endif()

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  set(missing "nvcc was not found")
elseif(NOT TARGET LibTorch::cuda)
  set(missing "the LibTorch in ${LIBTORCH_ROOT} has no CUDA")
endif()
if(missing AND BRAID_CUDA STREQUAL AUTO)
  message(STATUS "Building for CPUs only: ${missing}")
  return()
elseif(missing)
  message(FATAL_ERROR "BRAID_CUDA is ${BRAID_CUDA}, but ${missing}.")
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Ampere, Ada, Hopper, both kinds of Blackwell, and PTX that the driver compiles for later cards.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 89-real 90-real 100-real 120)
endif()
# One CUDA runtime in the process, shared with LibTorch.
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
if(NOT CMAKE_CUDA20_EXTENSION_COMPILE_OPTION)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20) # CMake learnt this flag in 3.25.2
endif()
find_package(CUDAToolkit REQUIRED)

# The toolkit's major version picks the runtime and cuBLASLt below, which get LibTorch's handles.
file(STRINGS "${LIBTORCH_ROOT}/lib/libc10_cuda.so" needed REGEX "^libcudart.*[.]so[.][0-9]+" LIMIT_COUNT 1)
string(REGEX REPLACE ".*[.]so[.]([0-9]+).*" "\\1" libtorch_cuda "${needed}")
if(libtorch_cuda AND NOT libtorch_cuda EQUAL CUDAToolkit_VERSION_MAJOR)
  message(FATAL_ERROR "The LibTorch in ${LIBTORCH_ROOT} is built on CUDA ${libtorch_cuda}, but "
          "${CMAKE_CUDA_COMPILER} is CUDA ${CUDAToolkit_VERSION_MAJOR}. Set CUDACXX to an nvcc of "
          "CUDA ${libtorch_cuda} and build in a new folder, or set BRAID_CUDA=OFF.")
endif()

# LibTorch's own copies come first: a process must have one of each, and c10d's class layouts depend
# on NCCL's version.
set(wheels "${LIBTORCH_ROOT}/../nvidia")
set(homes "${wheels}/nccl" "${wheels}/cudnn" "${wheels}/cu${CUDAToolkit_VERSION_MAJOR}"
          "${wheels}/cublas" "${LIBTORCH_ROOT}" "${CUDAToolkit_LIBRARY_DIR}/..")
find_path(NCCL_INCLUDE_DIR nccl.h REQUIRED NO_CMAKE_PATH HINTS ${homes} PATH_SUFFIXES include)
find_path(CUDNN_INCLUDE_DIR cudnn.h REQUIRED NO_CMAKE_PATH HINTS ${homes} PATH_SUFFIXES include)
find_library(CUDNN_LIBRARY libcudnn.so.9 REQUIRED NO_CMAKE_PATH HINTS ${homes} PATH_SUFFIXES lib)
find_library(CUDART_LIBRARY libcudart.so.${CUDAToolkit_VERSION_MAJOR} REQUIRED NO_CMAKE_PATH
             HINTS ${homes} PATH_SUFFIXES lib lib64)
find_library(CUBLASLT_LIBRARY libcublasLt.so.${CUDAToolkit_VERSION_MAJOR} REQUIRED NO_CMAKE_PATH
             HINTS ${homes} PATH_SUFFIXES lib lib64)
find_path(CUPTI_INCLUDE_DIR cupti.h REQUIRED NO_CMAKE_PATH
          HINTS ${homes} "${wheels}/cuda_cupti" PATH_SUFFIXES include extras/CUPTI/include)
find_library(CUPTI_LIBRARY libcupti.so.${CUDAToolkit_VERSION_MAJOR} REQUIRED NO_CMAKE_PATH
             HINTS ${homes} "${wheels}/cuda_cupti" PATH_SUFFIXES lib lib64 extras/CUPTI/lib64)
# Last, since a wheel's folder may hold another release's copies of the toolkit's headers.
set(CUPTI_INCLUDE_OPTION "-idirafter${CUPTI_INCLUDE_DIR}")
target_include_directories(LibTorch::cuda INTERFACE "${NCCL_INCLUDE_DIR}" "${CUDNN_INCLUDE_DIR}")
target_link_libraries(LibTorch::cuda INTERFACE
                      CUDA::toolkit "${CUDART_LIBRARY}" "${CUDNN_LIBRARY}" "${CUBLASLT_LIBRARY}"
                      "${CUPTI_LIBRARY}")

# LibTorch and cuDNN compile kernels with NVRTC, which opens its builtins by their bare name. No
# search path leads to a wheel's, so the programs load both at their start, as Python's torch does.
file(GLOB nvrtc "${wheels}/cu${CUDAToolkit_VERSION_MAJOR}/lib/libnvrtc.so.*"
                "${wheels}/cu${CUDAToolkit_VERSION_MAJOR}/lib/libnvrtc-builtins.so.*")
foreach(library IN LISTS nvrtc)
  target_link_options(LibTorch::cuda INTERFACE
                      "LINKER:--push-state,--no-as-needed,${library},--pop-state")
endforeach()
set(BRAID_WITH_CUDA ON)
