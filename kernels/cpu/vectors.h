#pragma once

#include <cstdint>

#include "kernels/cpu/processor.h"

// For loops over arrays of vectors, which stay in registers only if the loop is gone.
#define BRAID_FULL_UNROLL _Pragma("GCC unroll 32")

// SIMD vectors. They are passed by reference, since their ABI depends on the instruction set.
namespace braid::cpu {

// Of floats, in AVX2's and AVX-512's widths.
using Vector [[gnu::vector_size(32)]] = float;
using WideVector [[gnu::vector_size(64)]] = float;

template <class V>
inline constexpr int64_t kLanes = sizeof(V) / sizeof(float);

// For unaligned SIMD loads and stores.
template <class V = Vector>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  V vector;
};

template <class V>
Unaligned<V>* vectors(float* data) {
  return reinterpret_cast<Unaligned<V>*>(data);
}
template <class V>
const Unaligned<V>* vectors(const float* data) {
  return reinterpret_cast<const Unaligned<V>*>(data);
}

// A microkernel's instructions are in assembly: g++ would reorder them, and then copy and spill
// the sums, which costs a tenth of the speed. Only processors that have them may call.
#ifdef __x86_64__
#define BRAID_X86(...) asm volatile(__VA_ARGS__)
#else
#define BRAID_X86(...) __builtin_trap()
#endif

BRAID_AVX2 inline void broadcast(const float& word, Vector& all) {
  BRAID_X86("vbroadcastss %1, %0" : "=x"(all) : "m"(word));
}
BRAID_AVX512 inline void broadcast(const float& word, WideVector& all) {
  BRAID_X86("vbroadcastss %1, %0" : "=v"(all) : "m"(word));
}

BRAID_AVX2 inline void multiply_add(Vector& sum, const Vector& a, const Vector& b) {
  BRAID_X86("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
}
BRAID_AVX512 inline void multiply_add(WideVector& sum, const WideVector& a, const WideVector& b) {
  BRAID_X86("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
}

// Each word of `a` and `b` is two bfloat16, whose products are both added. Needs AVX-512 BF16.
BRAID_AVX512 inline void multiply_add_pairs(WideVector& sum, const WideVector& a,
                                            const WideVector& b) {
  BRAID_X86("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
}

}  // namespace braid::cpu
