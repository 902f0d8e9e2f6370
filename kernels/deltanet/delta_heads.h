#pragma once

#include <cstdint>

namespace braid {

// The heads of a Gated DeltaNet. Each key head, and its query, serves as many consecutive value
// heads.
struct DeltaHeads {
  int64_t keys;
  int64_t values;
  int64_t key_size;
  int64_t value_size;

  int64_t key_width() const { return keys * key_size; }
  int64_t value_width() const { return values * value_size; }
  int64_t qkv_width() const { return 2 * key_width() + value_width(); }
  DeltaHeads split(int64_t ranks) const {
    return {keys / ranks, values / ranks, key_size, value_size};
  }
};

// The tokens in a chunk of the delta rule, unless the sequences are shorter.
inline constexpr int64_t kDeltaChunk = 64;

// So that 32 bits index a chunk's tiles.
inline constexpr int64_t kMaxDeltaHeadSize = 1024;

// Added to the squared L2 norm of a query or a key.
inline constexpr double kDeltaNormEps = 1e-6;

}  // namespace braid
