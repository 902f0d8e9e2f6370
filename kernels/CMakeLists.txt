braid_library(braid_kernels
  activation.cpp adamw.cpp attention.cpp cross_entropy.cpp dropout.cpp embedding.cpp kernels.cpp
  linear.cpp norm.cpp random.cpp rotary.cpp spans.cpp fused/launch_cpu.cpp
  USES braid_utils
  CUDA fused/launch_gpu.cu
  NO_CUDA fused/launch_gpu_absent.cpp)

# at::parallel_for is serial without OpenMP.
find_package(OpenMP COMPONENTS CXX QUIET)
target_link_libraries(braid_kernels PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)

# The first two let the kernels' loops become vector instructions. The last keeps their results the
# same on every processor, so that replicas on mixed machines stay equal.
set_source_files_properties(fused/launch_cpu.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math;-ffp-contract=off")
