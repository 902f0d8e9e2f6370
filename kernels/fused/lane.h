#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/fused/pack.h"

// The programming model of the fused kernels, whose one source runs on GPUs and CPUs. A kernel is a
// struct of pointers whose call operator does one lane's share of one row.
// - lane: a thread.
// - team: the lanes that share a row and reduce over it. A warp or a block; on a CPU, one lane.
// - pack: see pack.h.
namespace braid::fused {

// An opaque stand-in for the launch's dtype, float or bfloat16. Arithmetic is always in float.
struct Element;

// The Team interface, as a CPU implements it. All of a team's lanes must call each reduction.
struct SingleLaneTeam {
  static int index() { return 0; }
  static int size() { return 1; }
  static float sum(float value) { return value; }
  static uint64_t sum(uint64_t value) { return value; }
  static float max(float value) { return value; }

  // A barrier, after which each lane sees what the others have stored.
  static void sync() {}
};

template <class T, int Width, class Team>
struct Lane {
  using Floats = Pack<float, Width>;
  static constexpr int kWidth = Width;
  static constexpr bool kIsFloat = std::is_same_v<T, float>;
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
    return widen(*reinterpret_cast<const Pack<Stored, Width>*>(data + offset));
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
    narrow(map(value), stored);
    store_whole(data + offset, stored);
    return widen(stored);
  }

  BRAID_HOST_DEVICE static float load_one(const Element* data, int64_t offset) {
    return static_cast<float>(reinterpret_cast<const T*>(data)[offset]);
  }

  BRAID_HOST_DEVICE static float sum_of_pack(const Floats& pack) {
    float total = 0;
    for (int k = 0; k < Width; ++k) total += pack[k];
    return total;
  }

  BRAID_HOST_DEVICE static float max_of_pack(const Floats& pack) {
    float most = pack[0];
    for (int k = 1; k < Width; ++k) most = pack[k] > most ? pack[k] : most;
    return most;
  }

  // Over the pack and over the team.
  BRAID_HOST_DEVICE float sum(const Floats& partial) const {
    return team.sum(sum_of_pack(partial));
  }
};

}  // namespace braid::fused
