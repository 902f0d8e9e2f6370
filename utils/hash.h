#pragma once

#include <cstdint>
#include <string_view>

#include "utils/host_device.h"

// Braid's only source of randomness: SplitMix64 read as a counter-based generator. A draw is a pure
// function of a key and a counter, and is itself a good key, so keys nest: seed, name, step,
// sample. Changing anything here changes every run's weights, dropout masks and data order.
namespace braid {

inline constexpr uint64_t kCounterStride = 0x9e3779b97f4a7c15;
inline constexpr uint64_t kFirstMixer = 0xbf58476d1ce4e5b9;
inline constexpr uint64_t kSecondMixer = 0x94d049bb133111eb;

BRAID_HOST_DEVICE uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * kCounterStride;
  bits = (bits ^ (bits >> 30)) * kFirstMixer;
  bits = (bits ^ (bits >> 27)) * kSecondMixer;
  return bits ^ (bits >> 31);
}

inline uint64_t named_key(uint64_t seed, std::string_view name) {
  uint64_t key = random_bits(seed, name.size());
  for (const char letter : name) key = random_bits(key, static_cast<unsigned char>(letter));
  return key;
}

}  // namespace braid
