#pragma once

namespace braid::cpu {

using Vector [[gnu::vector_size(32)]] = float;
using WideVector [[gnu::vector_size(64)]] = float;

// For unaligned SIMD loads and stores.
template <class V = Vector>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  V vector;
};

}  // namespace braid::cpu
