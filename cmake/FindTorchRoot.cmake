# Sets LIBTORCH_ROOT, unless the user has.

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

if(SKBUILD AND NOT LIBTORCH_ROOT)
  execute_process(COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/python/build_needs.py"
                  OUTPUT_VARIABLE LIBTORCH_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
elseif(NOT LIBTORCH_ROOT)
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
