#pragma once

#include <c10/util/BFloat16.h>

#include <cstdint>
#include <cstring>
#include <utility>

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
template <int Width>
struct Bf16Vectors {
  using Halves [[gnu::vector_size(2 * Width)]] = uint16_t;
  using Words [[gnu::vector_size(4 * Width)]] = uint32_t;
};

template <int Width>
  requires(Width >= kWidePack)
Pack<float, Width> widen(const Pack<c10::BFloat16, Width> stored) {
  using Words = Bf16Vectors<Width>::Words;
  typename Bf16Vectors<Width>::Halves halves;
  std::memcpy(&halves, &stored, sizeof halves);
  Pack<float, Width> floats;
  [&]<int... K>(std::integer_sequence<int, K...>) {
    const Words words = Words{halves[K]...} << 16;
    std::memcpy(&floats, &words, sizeof words);
  }(std::make_integer_sequence<int, Width>());
  return floats;
}

template <int Width>
  requires(Width >= kWidePack)
void narrow(const Pack<float, Width>& floats, Pack<c10::BFloat16, Width>& stored) {
  using Words = Bf16Vectors<Width>::Words;
  Words bits;
  std::memcpy(&bits, &floats, sizeof bits);
  const Words nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  const Words is_number = ((bits & 0x7FFFFFFF) - 0x7F800001) >> 31;
  const Words words = 0x7FC0 ^ ((nearest_even ^ 0x7FC0) & -is_number);
  const auto halves = __builtin_convertvector(words, typename Bf16Vectors<Width>::Halves);
  std::memcpy(static_cast<void*>(&stored), &halves, sizeof halves);
}
#endif

}  // namespace braid::fused
