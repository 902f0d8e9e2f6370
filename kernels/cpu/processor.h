#pragma once

// Run-time CPU dispatch. A BRAID_AVX2 function may be called only if has_avx2(), and BRAID_AVX512
// likewise. All its callees are inlined into it, and so use those instructions too.
namespace braid::cpu {

#ifdef __x86_64__

#define BRAID_AVX2 [[gnu::flatten, gnu::target("avx2,fma")]]
#define BRAID_AVX512 [[gnu::flatten, gnu::target("avx512f,fma")]]

inline bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
inline bool has_avx512() { return __builtin_cpu_supports("avx512f"); }
inline bool is_amd() { return __builtin_cpu_is("amd"); }

// Every processor with AMX has it too.
inline bool has_avx512_bf16() { return __builtin_cpu_supports("avx512bf16"); }

#else

#define BRAID_AVX2
#define BRAID_AVX512

inline bool has_avx2() { return false; }
inline bool has_avx512() { return false; }
inline bool is_amd() { return false; }
inline bool has_avx512_bf16() { return false; }

#endif

inline constexpr int kCacheLine = 64;

// The address need not be valid.
inline void prefetch_l2(const void* address) {
  __builtin_prefetch(address, /*rw=*/0, /*locality=*/2);
}

}  // namespace braid::cpu
