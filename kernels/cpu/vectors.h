#pragma once

namespace braid::cpu {

// SIMD vectors of floats, of AVX2's and AVX-512's widths.
using Vector [[gnu::vector_size(32)]] = float;
using WideVector [[gnu::vector_size(64)]] = float;

// For unaligned SIMD loads and stores.
template <class V = Vector>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  V vector;
};

}  // namespace braid::cpu
