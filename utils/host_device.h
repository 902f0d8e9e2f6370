#pragma once

// BRAID_HOST_DEVICE marks a function that is compiled for CPU and GPU. BRAID_SIMD precedes a short
// loop of independent iterations, which a GPU unrolls and a CPU vectorizes. BRAID_UNROLL precedes
// any other loop whose arrays a GPU should keep in registers.
#ifdef __CUDACC__
#define BRAID_HOST_DEVICE __host__ __device__ __forceinline__
#define BRAID_SIMD _Pragma("unroll")
#define BRAID_UNROLL _Pragma("unroll")
#else
#define BRAID_HOST_DEVICE inline
#define BRAID_SIMD _Pragma("omp simd")
#define BRAID_UNROLL
#endif
