#pragma once

#include <cstdint>

namespace braid {

// Whether a GPU has a fused attention of these sizes, which it then has in bfloat16 alone.
constexpr bool suits_gpu_attention(int64_t head_size, int64_t sequence_length) {
  return head_size % 8 == 0 && head_size <= 128 && sequence_length > 1;
}

}  // namespace braid
