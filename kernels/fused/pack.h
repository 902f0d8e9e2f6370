#pragma once

#include <c10/util/BFloat16.h>

#include <cstdint>
#include <cstring>

#include "utils/host_device.h"

#ifndef __CUDACC__
#include "kernels/cpu/bf16.h"
#endif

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

#if !defined(__CUDACC__) && !defined(__CUDA_ARCH__)
inline Pack<float, kWidePack> widen(const Pack<c10::BFloat16, kWidePack>& stored) {
  Pack<float, kWidePack> floats;
  cpu::widen_bf16(&stored, &floats);
  return floats;
}

inline void narrow(const Pack<float, kWidePack>& floats, Pack<c10::BFloat16, kWidePack>& stored) {
  cpu::narrow_to_bf16(&floats, &stored);
}
#endif

}  // namespace braid::fused
