#pragma once

// Run-time CPU dispatch. A BRAID_AVX2 function may be called only if has_avx2(), and BRAID_AVX512
// likewise. All its callees are inlined into it, and so use those instructions too.
namespace braid::cpu {

#ifdef __x86_64__

#define BRAID_AVX2 [[gnu::flatten, gnu::target("avx2,fma")]]
#define BRAID_AVX512 [[gnu::flatten, gnu::target("avx512f")]]

inline bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
inline bool has_avx512() { return __builtin_cpu_supports("avx512f"); }
inline bool is_amd() { return __builtin_cpu_is("amd"); }

#else

#define BRAID_AVX2
#define BRAID_AVX512

inline bool has_avx2() { return false; }
inline bool has_avx512() { return false; }
inline bool is_amd() { return false; }

#endif

}  // namespace braid::cpu
