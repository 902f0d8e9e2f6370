#pragma once

#include <vector>

#include "kernels/attention/attention.h"

// kernels/attention/kv_cache_attention.h for texts with one fresh token each, in float. LibTorch's
// form makes two calls to a BLAS for each head of each text.
namespace braid::cpu {

struct DecodeQuery {
  const float* query;  // [queries * size]
  const float* cache;  // [length, 2 * keys * size]
  int64_t length;
  float* output;  // as the query
};

void decode_attention(const std::vector<DecodeQuery>& sequences, GqaHeads heads);

}  // namespace braid::cpu
