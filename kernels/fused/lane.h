#pragma once

#include <c10/util/BFloat16.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "utils/host_device.h"

// The programming model of the fused kernels, whose one source runs on GPUs and CPUs. A kernel is a
// struct of pointers whose call operator does one lane's share of one row.
// - lane: a thread.
// - team: the lanes that share a row and reduce over it. A warp or a block; on a CPU, one lane.
// - pack: the elements of one vectorized load or store.
namespace braid::fused {

// An opaque stand-in for the launch's dtype, float or bfloat16. Arithmetic is always in float.
struct Element;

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

// The Team interface, as a CPU implements it. All of a team's lanes must call each reduction.
struct SingleLaneTeam {
  static int index() { return 0; }
  static int size() { return 1; }
  static float sum(float value) { return value; }
  static uint64_t sum(uint64_t value) { return value; }
  static float max(float value) { return value; }
};

template <class T, int Width, class Team>
struct Lane {
  using Floats = Pack<float, Width>;
  static constexpr int kWidth = Width;
  static constexpr bool kIsAlone = std::is_same_v<Team, SingleLaneTeam>;

  Team team;

  BRAID_HOST_DEVICE bool is_leader() const { return team.index() == 0; }

  // Calls `visit(column)` for the first column of each of this lane's packs.
  template <class Visit>
  BRAID_HOST_DEVICE void for_packs(int columns, Visit visit) const {
    for (int column = team.index() * Width; column < columns; column += team.size() * Width) {
      visit(column);
    }
  }

  // The pack of value(0), value(1) and so on.
  template <class Value>
  BRAID_HOST_DEVICE static Floats map(Value value) {
    Floats result;
    BRAID_SIMD
    for (int k = 0; k < Width; ++k) result[k] = value(k);
    return result;
  }

  BRAID_HOST_DEVICE static Floats load(const Element* data, int64_t offset) {
    return load(reinterpret_cast<const T*>(data), offset);
  }
  template <class Stored>
  BRAID_HOST_DEVICE static Floats load(const Stored* data, int64_t offset) {
    const auto stored = *reinterpret_cast<const Pack<Stored, Width>*>(data + offset);
    return map([&](int k) { return static_cast<float>(stored[k]); });
  }

  // Prefetches into a GPU's L2, which costs no register.
  BRAID_HOST_DEVICE static void prefetch([[maybe_unused]] const Element* data,
                                         [[maybe_unused]] int64_t offset) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(reinterpret_cast<const T*>(data) + offset));
#endif
  }

  // Stores a pack, and returns it as it was rounded.
  template <class Value>
  BRAID_HOST_DEVICE static Floats store(Element* data, int64_t offset, Value value) {
    return store(reinterpret_cast<T*>(data), offset, value);
  }
  template <class Stored, class Value>
  BRAID_HOST_DEVICE static Floats store(Stored* data, int64_t offset, Value value) {
    Pack<Stored, Width> stored;
    BRAID_SIMD
    for (int k = 0; k < Width; ++k) stored[k] = static_cast<Stored>(value(k));
    store_whole(data + offset, stored);
    return map([&](int k) { return static_cast<float>(stored[k]); });
  }

  BRAID_HOST_DEVICE static float load_one(const Element* data, int64_t offset) {
    return static_cast<float>(reinterpret_cast<const T*>(data)[offset]);
  }

  // Over the pack and over the team.
  BRAID_HOST_DEVICE float sum(const Floats& partial) const {
    float total = 0;
    for (int k = 0; k < Width; ++k) total += partial[k];
    return team.sum(total);
  }
};

}  // namespace braid::fused
