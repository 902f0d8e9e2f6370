# The simulated GPU, which scripts/simulate_gpu preloads. docs/simulated-gpu.md describes it.
set(folder "${PROJECT_BINARY_DIR}/simulated_gpu")
set(cuda_headers $<TARGET_PROPERTY:LibTorch::cuda,INTERFACE_INCLUDE_DIRECTORIES>
                 ${CUDAToolkit_INCLUDE_DIRS})

# It has no LibTorch, so that a shell or Python under it starts as quickly as ever.
file(GLOB sources CONFIGURE_DEPENDS device/*.cpp api/*.cpp)
add_library(simulated_driver SHARED ${sources})
set_target_properties(simulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_link_libraries(simulated_driver PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_link_options(simulated_driver PRIVATE LINKER:-z,lazy)
add_custom_command(TARGET simulated_driver POST_BUILD VERBATIM
  COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 "${folder}/libnvidia-ml.so.1")

file(GLOB sources CONFIGURE_DEPENDS compute/*.cpp)
add_library(simulated_compute SHARED ${sources})
set_target_properties(simulated_compute PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_libraries(simulated_compute PRIVATE simulated_driver LibTorch::cuda)
set(checks -fsanitize=kernel-address,alignment -fno-sanitize-recover=alignment
    --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0 --param=asan-globals=0)
set_source_files_properties(compute/braid_kernels.cpp PROPERTIES COMPILE_OPTIONS "${checks}")
set_source_files_properties(compute/braid_kernels.cpp compute/fibres.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

foreach(library simulated_driver simulated_compute)
  braid_set_options(${library})
  braid_optimize_lightly(${library})
  target_include_directories(${library} SYSTEM PRIVATE ${cuda_headers})
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${folder}")
endforeach()
