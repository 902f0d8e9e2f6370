braid_library(braid_kernels
  activation.cpp adamw.cpp attention.cpp cached_attention.cpp cross_entropy.cpp dropout.cpp embedding.cpp hash.cpp
  kernels.cpp linear.cpp norm.cpp ragged_attention.cpp random.cpp rotary.cpp spans.cpp fused/launch_cpu.cpp
  USES braid_utils
  CUDA fused/launch_gpu.cu stream_counter.cu
  NO_CUDA fused/launch_gpu_absent.cpp stream_counter_absent.cpp)

# at::parallel_for is serial without OpenMP, and should share the threads of LibTorch's own copy.
file(GLOB bundled_openmp "${LIBTORCH_ROOT}/lib/libgomp*.so*")
if(bundled_openmp)
  set(OpenMP_gomp_LIBRARY "${bundled_openmp}" CACHE FILEPATH "" FORCE)
endif()
find_package(OpenMP COMPONENTS CXX QUIET)
target_link_libraries(braid_kernels PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)

set(cpu_kernel_options
  -fno-math-errno -fno-trapping-math # so that the loops can become vector instructions
  -ffp-contract=off)                 # so that replicas on different processors get the same bits
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # Other tunings copy a pack in two halves, and the whole load that follows stalls: 6 times slower.
  list(APPEND cpu_kernel_options -mtune=skylake-avx512)
endif()
set_source_files_properties(fused/launch_cpu.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                            COMPILE_OPTIONS "${cpu_kernel_options}")
