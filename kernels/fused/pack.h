#pragma once

#include <c10/util/BFloat16.h>

#include <cstdint>
#include <cstring>

#include "utils/host_device.h"

// A pack: the elements of one vectorized load or store.
namespace braid::fused {

// The pack width for aligned rows: 16 bytes of bfloat16.
inline constexpr int kWidePack = 8;
inline constexpr int kPackAlignment = 16;

template <class T, int Width>
struct alignas(sizeof(T) * Width < kPackAlignment ? sizeof(T) * Width : kPackAlignment) Pack {
  T values[Width];

  BRAID_HOST_DEVICE T& operator[](int k) { return values[k]; }
  BRAID_HOST_DEVICE const T& operator[](int k) const { return values[k]; }
};

// Forces vectorized stores: nvcc would otherwise split some packs into elements.
template <class T, int Width>
BRAID_HOST_DEVICE void store_whole(T* place, const Pack<T, Width>& pack) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(pack) % sizeof(uint4) == 0) {
    constexpr int kStores = sizeof(pack) / sizeof(uint4);
    Pack<uint4, kStores> words;
    memcpy(&words, &pack, sizeof(pack));
    BRAID_UNROLL
    for (int i = 0; i < kStores; ++i) __stwb(reinterpret_cast<uint4*>(place) + i, words[i]);
    return;
  }
#endif
  *reinterpret_cast<Pack<T, Width>*>(place) = pack;
}

template <class T, int Width>
BRAID_HOST_DEVICE Pack<float, Width> widen(const Pack<T, Width> stored) {
  Pack<float, Width> floats;
  BRAID_SIMD
  for (int k = 0; k < Width; ++k) floats[k] = static_cast<float>(stored[k]);
  return floats;
}

template <class T, int Width>
BRAID_HOST_DEVICE void narrow(const Pack<float, Width>& floats, Pack<T, Width>& stored) {
  BRAID_SIMD
  for (int k = 0; k < Width; ++k) stored[k] = static_cast<T>(floats[k]);
}

// A CPU's compiler does not vectorize BFloat16's own conversions. These give the same bits.
#if !defined(__CUDACC__) && !defined(__CUDA_ARCH__)
using PackOfHalves [[gnu::vector_size(16)]] = uint16_t;
using PackOfWords [[gnu::vector_size(32)]] = uint32_t;

inline Pack<float, kWidePack> widen(const Pack<c10::BFloat16, kWidePack>& stored) {
  PackOfHalves halves;
  std::memcpy(&halves, &stored, sizeof halves);
  const PackOfWords words = PackOfWords{halves[0], halves[1], halves[2], halves[3],
                                        halves[4], halves[5], halves[6], halves[7]}
                            << 16;
  Pack<float, kWidePack> floats;
  std::memcpy(&floats, &words, sizeof words);
  return floats;
}

inline void narrow(const Pack<float, kWidePack>& floats, Pack<c10::BFloat16, kWidePack>& stored) {
  PackOfWords bits;
  std::memcpy(&bits, &floats, sizeof bits);
  const PackOfWords nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  const PackOfWords is_number = ((bits & 0x7FFFFFFF) - 0x7F800001) >> 31;
  const PackOfWords words = 0x7FC0 ^ ((nearest_even ^ 0x7FC0) & -is_number);
  const PackOfHalves halves = __builtin_convertvector(words, PackOfHalves);
  std::memcpy(static_cast<void*>(&stored), &halves, sizeof halves);
}
#endif

}  // namespace braid::fused
