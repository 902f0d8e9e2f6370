#pragma once

#include <cstdint>
#include <cstring>

// Conversions of eight bfloat16 at a time, with c10::BFloat16's bits. The compiler does not
// vectorize that class's own. Nothing need be aligned.
namespace braid::cpu {

using Bf16Bits [[gnu::vector_size(16)]] = uint16_t;
using FloatBits [[gnu::vector_size(32)]] = uint32_t;

inline void widen_bf16(const void* source, void* floats) {
  Bf16Bits h;
  std::memcpy(&h, source, sizeof h);
  const FloatBits words = FloatBits{h[0], h[1], h[2], h[3], h[4], h[5], h[6], h[7]} << 16;
  std::memcpy(floats, &words, sizeof words);
}

inline void narrow_to_bf16(const void* floats, void* target) {
  FloatBits bits;
  std::memcpy(&bits, floats, sizeof bits);
  const FloatBits nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  const FloatBits is_number = ((bits & 0x7FFFFFFF) - 0x7F800001) >> 31;
  const FloatBits words = 0x7FC0 ^ ((nearest_even ^ 0x7FC0) & -is_number);
  const Bf16Bits halves = __builtin_convertvector(words, Bf16Bits);
  std::memcpy(target, &halves, sizeof halves);
}

}  // namespace braid::cpu
