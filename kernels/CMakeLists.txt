braid_library(braid_kernels
  activation.cpp adamw.cpp cross_entropy.cpp dropout.cpp embedding.cpp experts.cpp
  fused_epilogue.cpp hash.cpp kernels.cpp moment.cpp muon.cpp nf4.cpp norm.cpp profiler.cpp random.cpp
  spans.cpp
  attention/attention.cpp attention/cpu_attention.cpp attention/cpu_decode_attention.cpp
  attention/cpu_softmax.cpp attention/gpu_attention.cpp attention/kv_cache_attention.cpp
  attention/full_qk_norm.cpp attention/sinks.cpp
  attention/merge.cpp attention/qk_norm.cpp attention/reference_attention.cpp
  attention/rotary.cpp attention/varlen_attention.cpp
  deltanet/causal_conv.cpp deltanet/delta_rule.cpp deltanet/fused_delta_rule.cpp
  deltanet/gated_norm.cpp deltanet/reference_delta_rule.cpp
  mla/latent_cache_attention.cpp
  cpu/blocked_gemm.cpp cpu/matrix.cpp cpu/microkernel.cpp cpu/small_gemm.cpp cpu/tasks.cpp
  fused/launch_cpu.cpp
  gemm/cpu_gemm.cpp gemm/cpu_skinny_gemm.cpp gemm/gemm.cpp gemm/gemm_autotuner.cpp
  gemm/grouped_gemm.cpp gemm/grouped_wgrad.cpp gemm/linear.cpp gemm/newton_schulz.cpp
  tuning/kernel_verifier.cpp tuning/loss_tuning.cpp tuning/timing.cpp tuning/trials.cpp
  tuning/tuning_cache.cpp
  USES braid_utils
  CUDA fused/launch_gpu.cu gemm/grouped_wgrad.cu stream_counter.cu
       gemm/cublas_gemm.cpp gemm/cudnn_fusions.cpp gemm/gpu_library.cpp
  NO_CUDA fused/launch_gpu_absent.cpp stream_counter_absent.cpp gemm/gpu_library_absent.cpp)

# LibTorch holds another version of cuDNN's front end, whose inline functions must not become ours.
set_source_files_properties(gemm/cudnn_fusions.cpp PROPERTIES COMPILE_OPTIONS
  "-O1;-fvisibility=hidden;-fvisibility-inlines-hidden")

# at::parallel_for is serial without OpenMP, and should share the threads of LibTorch's own copy.
file(GLOB bundled_openmp "${LIBTORCH_ROOT}/lib/libgomp*.so*")
if(bundled_openmp)
  set(OpenMP_gomp_LIBRARY "${bundled_openmp}" CACHE FILEPATH "" FORCE)
endif()
find_package(OpenMP COMPONENTS CXX QUIET)
if(OpenMP_CXX_FOUND)
  target_link_libraries(braid_kernels PRIVATE $<BUILD_INTERFACE:OpenMP::OpenMP_CXX>
                        $<INSTALL_INTERFACE:${OpenMP_CXX_FLAGS}>)
endif()

set(vector_options -fno-math-errno -fno-trapping-math) # so that loops can become vector instructions
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # Other tunings copy a pack in two halves, and the whole load that follows stalls: 6 times slower.
  list(APPEND vector_options -mtune=skylake-avx512)
endif()
# Without fused multiply-adds, so that replicas on different processors get the same bits.
set_source_files_properties(fused/launch_cpu.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                            COMPILE_OPTIONS "${vector_options};-ffp-contract=off")
set_source_files_properties(attention/cpu_attention.cpp attention/cpu_decode_attention.cpp
                            attention/cpu_softmax.cpp cpu/matrix.cpp cpu/microkernel.cpp
                            gemm/cpu_skinny_gemm.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                            COMPILE_OPTIONS "${vector_options};-ffp-contract=fast")
