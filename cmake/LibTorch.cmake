# Finds LibTorch and defines LibTorch::cpu and, if it was built with CUDA, LibTorch::cuda.
# LibTorch's own package file is not used: on a CUDA wheel it stops unless a toolkit is installed.

function(braid_find_python_torch result)
  set(locate "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])")
  foreach(python IN ITEMS ${Python_EXECUTABLE} python3 "${PROJECT_SOURCE_DIR}/.venv/bin/python")
    execute_process(COMMAND "${python}" -c "${locate}" RESULT_VARIABLE status OUTPUT_VARIABLE folder
                    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    if(status EQUAL 0)
      set(${result} "${folder}" PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

if(NOT LIBTORCH_ROOT)
  braid_find_python_torch(python_torch)
  find_path(LIBTORCH_ROOT lib/libtorch_cpu.so
            HINTS ${CMAKE_PREFIX_PATH} ENV CMAKE_PREFIX_PATH "${Torch_DIR}/../../.." "${python_torch}"
            PATH_SUFFIXES ../.. # torch.utils.cmake_prefix_path is <root>/share/cmake
            DOC "The folder that holds LibTorch's lib/ and include/")
endif()
if(NOT EXISTS "${LIBTORCH_ROOT}/lib/libtorch_cpu.so")
  message(FATAL_ERROR "LibTorch was not found. Run `pip install torch==2.11.0`, or pass "
                      "-DLIBTORCH_ROOT=<unpacked libtorch> or -DPython_EXECUTABLE=<a Python with torch>.")
endif()
message(STATUS "LibTorch: ${LIBTORCH_ROOT}")

add_library(LibTorch::cpu INTERFACE IMPORTED)
target_include_directories(LibTorch::cpu INTERFACE "${LIBTORCH_ROOT}/include"
                           "${LIBTORCH_ROOT}/include/torch/csrc/api/include")
target_compile_definitions(LibTorch::cpu INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
target_link_libraries(LibTorch::cpu INTERFACE "${LIBTORCH_ROOT}/lib/libtorch_cpu.so"
                      "${LIBTORCH_ROOT}/lib/libc10.so")
# LibTorch finds its own dependencies when it is loaded, the GPU driver among them.
target_link_options(LibTorch::cpu INTERFACE LINKER:--allow-shlib-undefined)

if(EXISTS "${LIBTORCH_ROOT}/lib/libtorch_cuda.so")
  add_library(LibTorch::cuda INTERFACE IMPORTED)
  target_compile_definitions(LibTorch::cuda INTERFACE USE_C10D_NCCL)
  target_link_libraries(LibTorch::cuda INTERFACE LibTorch::cpu "${LIBTORCH_ROOT}/lib/libtorch_cuda.so"
                        "${LIBTORCH_ROOT}/lib/libc10_cuda.so")
endif()
