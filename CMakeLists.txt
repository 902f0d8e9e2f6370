cmake_minimum_required(VERSION 3.25)
project(Braid VERSION 0.1.0 LANGUAGES CXX)

option(BRAID_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(BRAID_UNITY "Compile each folder as one file, so that LibTorch's headers are parsed once" ON)
option(BRAID_WERROR "Treat warnings as errors" OFF)
option(BRAID_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(BRAID_COVERAGE "Count which lines of the CUDA-only files run, for scripts/gpu_coverage" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

if(BRAID_SANITIZE)
  # The check of vptr needs type information that LibTorch does not export.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=address,undefined;-fno-sanitize=vptr;-O1;-g1>")
  add_link_options(-fsanitize=address,undefined)
endif()

if(BRAID_COVERAGE)
  add_link_options(--coverage)
endif()

include(cmake/FindTorchRoot.cmake)
include(cmake/LibTorch.cmake)
if(LIBTORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "Braid needs LibTorch 2.11 or later, and ${LIBTORCH_ROOT} has ${LIBTORCH_VERSION}.")
endif()
include(cmake/Cuda.cmake)
include(cmake/Libraries.cmake)

function(braid_set_options target)
  set(warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers
      $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict> # false alarms in std::string with g++ 12
      $<$<BOOL:${BRAID_WERROR}>:-Werror>)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings};-fopenmp-simd>")
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>"
                             $<INSTALL_INTERFACE:include/Braid>)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${BRAID_UNITY} UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# braid_library(<name> <sources>... [USES <targets>...] [CUDA <sources>...] [NO_CUDA <sources>...])
# The CUDA or the NO_CUDA sources are built, never both. The former are compiled apart, so that the
# rest has the same flags, and the same compiler cache entries, in both kinds of build.
function(braid_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES;CUDA;NO_CUDA")
  add_library(${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  braid_set_options(${name})
  target_link_libraries(${name} PUBLIC ${arg_USES})
  if(BRAID_WITH_CUDA AND arg_CUDA)
    add_library(${name}_cuda OBJECT ${arg_CUDA})
    braid_set_options(${name}_cuda)
    set_target_properties(${name}_cuda PROPERTIES UNITY_BUILD OFF)
    target_link_libraries(${name}_cuda PRIVATE LibTorch::cuda)
    target_sources(${name} PRIVATE $<TARGET_OBJECTS:${name}_cuda>)
    if(BRAID_COVERAGE)
      target_compile_options(${name}_cuda PRIVATE --coverage)
    endif()
    target_link_libraries(${name} INTERFACE $<LINK_ONLY:LibTorch::cuda>)
  elseif(arg_NO_CUDA)
    target_sources(${name} PRIVATE ${arg_NO_CUDA})
    set_source_files_properties(${arg_NO_CUDA} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endfunction()

# For code in which no step spends its time. It compiles in about two thirds of the time.
function(braid_optimize_lightly)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE -O1)
  endforeach()
endfunction()

# The floors, lowest first. Each includes only from those before it.
add_subdirectory(utils)
add_subdirectory(kernels)
add_subdirectory(parallel)
add_subdirectory(optimizer)
add_subdirectory(runtime)
add_subdirectory(braid)
add_subdirectory(tools)

# A build tree has them beside its programs, where `braid` looks for the first.
file(MAKE_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
foreach(script hf_helper.py prepare_data.py)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/scripts/${script}"
       "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${script}" SYMBOLIC)
endforeach()

include(cmake/Install.cmake)

if(BRAID_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
