# From LIBTORCH_ROOT, sets LIBTORCH_VERSION and defines LibTorch::cpu and, if it was built with CUDA,
# LibTorch::cuda. LibTorch's own package file is not used: on a CUDA wheel it stops unless a toolkit
# is installed.

file(STRINGS "${LIBTORCH_ROOT}/share/cmake/Torch/TorchConfigVersion.cmake" version_line LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+[.][0-9]+[.][0-9]+" LIBTORCH_VERSION "${version_line}")

add_library(LibTorch::cpu INTERFACE IMPORTED)
target_include_directories(LibTorch::cpu INTERFACE "${LIBTORCH_ROOT}/include"
                           "${LIBTORCH_ROOT}/include/torch/csrc/api/include")
target_compile_definitions(LibTorch::cpu INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
target_link_libraries(LibTorch::cpu INTERFACE "${LIBTORCH_ROOT}/lib/libtorch_cpu.so"
                      "${LIBTORCH_ROOT}/lib/libc10.so")
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 18)
  # Later ones mangle some templates otherwise than the g++ that built LibTorch.
  target_compile_options(LibTorch::cpu INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-fclang-abi-compat=17>)
endif()
# LibTorch finds its own dependencies when it is loaded, the GPU driver among them.
target_link_options(LibTorch::cpu INTERFACE LINKER:--allow-shlib-undefined)

if(EXISTS "${LIBTORCH_ROOT}/lib/libtorch_cuda.so")
  add_library(LibTorch::cuda INTERFACE IMPORTED)
  target_compile_definitions(LibTorch::cuda INTERFACE USE_C10D_NCCL)
  target_link_libraries(LibTorch::cuda INTERFACE LibTorch::cpu "${LIBTORCH_ROOT}/lib/libtorch_cuda.so"
                        "${LIBTORCH_ROOT}/lib/libc10_cuda.so")
endif()
