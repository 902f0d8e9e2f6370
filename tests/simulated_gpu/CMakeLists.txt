# The simulated GPU, which scripts/simulate_gpu preloads. docs/simulated-gpu.md describes it.
set(folder "${PROJECT_BINARY_DIR}/simulated_gpu")
set(cuda_headers $<TARGET_PROPERTY:LibTorch::cuda,INTERFACE_INCLUDE_DIRECTORIES>
                 ${CUDAToolkit_INCLUDE_DIRS})

# It has no LibTorch, so that a shell or Python under it starts as quickly as ever.
file(GLOB sources CONFIGURE_DEPENDS device/*.cpp api/*.cpp)
add_library(simulated_driver SHARED ${sources})
set_target_properties(simulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_link_libraries(simulated_driver PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
braid_optimize_lightly(simulated_driver)
target_compile_options(simulated_driver PRIVATE "${CUPTI_INCLUDE_OPTION}")
target_link_options(simulated_driver PRIVATE LINKER:-z,lazy)
add_custom_command(TARGET simulated_driver POST_BUILD VERBATIM
  COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 "${folder}/libnvidia-ml.so.1")

file(GLOB sources CONFIGURE_DEPENDS compute/*.cpp)
add_library(simulated_compute SHARED ${sources})
set_target_properties(simulated_compute PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_libraries(simulated_compute PRIVATE simulated_driver LibTorch::cuda)
target_compile_options(simulated_compute PRIVATE -O2)
set(checks -fsanitize=kernel-address,alignment -fno-sanitize-recover=alignment
    --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0 --param=asan-globals=0)
set_source_files_properties(compute/braid_kernels.cpp PROPERTIES COMPILE_OPTIONS "${checks};-fpeel-loops")
set_source_files_properties(compute/braid_kernels.cpp compute/fibres.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

foreach(library simulated_driver simulated_compute)
  braid_set_options(${library})
  target_include_directories(${library} SYSTEM PRIVATE ${cuda_headers})
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${folder}")
endforeach()

add_executable(simulated_gpu_tests self_test/library_rules_test.cpp self_test/runtime_rules_test.cpp
               compute/fibres.cpp)
target_link_libraries(simulated_gpu_tests PRIVATE simulated_driver braid_kernels LibTorch::cuda
                      GTest::gtest_main)

set(launch_on_gpu _ZN5braid5fused13launch_on_gpuERKNS0_6LaunchE)
set(waiter _ZN5braid6waiterESt6vectorIN3c1013intrusive_ptrIN4c10d4WorkENS1_6detail34intrusive_target_default_null_typeIS4_EEEESaIS8_EE)
add_executable(faulty_braid self_test/planted_faults.cpp $<TARGET_OBJECTS:braid>)
target_compile_definitions(faulty_braid PRIVATE LAUNCH_ON_GPU="${launch_on_gpu}" WAITER="${waiter}")
target_link_libraries(faulty_braid PRIVATE $<TARGET_PROPERTY:braid,LINK_LIBRARIES>)
target_link_options(faulty_braid PRIVATE LINKER:--wrap=${launch_on_gpu},--wrap=${waiter})

foreach(program simulated_gpu_tests faulty_braid)
  braid_set_options(${program})
  target_compile_options(${program} PRIVATE -O0)
endforeach()

# The programs end by _Exit, before which gcov must write its counts.
if(BRAID_COVERAGE)
  add_library(dump_coverage OBJECT dump_coverage.cpp)
  target_link_options(dump_coverage INTERFACE LINKER:--wrap=_Exit)
  foreach(program braid braid_tests faulty_braid)
    target_link_libraries(${program} PRIVATE dump_coverage)
  endforeach()
endif()

# The simulator's own tests, and all those of braid_tests that need a GPU.
set(eight_ranks "Each/TwoByTwoByTwo.*/nccl")
foreach(entry "Rules=simulated_gpu_tests=*" "Kernels=braid_tests=*/gpu:*/gpu_*"
              "EightRanks=braid_tests=${eight_ranks}" "Nccl=braid_tests=*/nccl-${eight_ranks}"
              "Train=braid_tests=*OnGpus*")
  string(REGEX MATCH "(.*)=(.*)=(.*)" entry "${entry}")
  add_test(NAME Simulated/${CMAKE_MATCH_1} COMMAND "${PROJECT_SOURCE_DIR}/scripts/simulate_gpu"
           ${CMAKE_MATCH_2} --gtest_filter=${CMAKE_MATCH_3})
  set_tests_properties(Simulated/${CMAKE_MATCH_1} PROPERTIES
                       LABELS "slow;simulated" TIMEOUT ${long_limit_s} COST 100
                       ENVIRONMENT "BRAID_BUILD_DIR=${PROJECT_BINARY_DIR}"
                       FAIL_REGULAR_EXPRESSION "Running 0 tests;needs a GPU")
endforeach()
# CI leaves these two out: each of their tests starts its own ranks, which takes most of the time.
set_tests_properties(Simulated/Nccl Simulated/Train PROPERTIES LABELS "slow;simulated;long")
