#pragma once

#include <vector>

#include "kernels/attention.h"

// kernels/cached_attention.h for texts with one fresh token each, in float. LibTorch's form makes
// two calls to a BLAS for each head of each text.
namespace braid::cpu {

struct LoneQuery {
  const float* query;  // [queries * size]
  const float* cache;  // [length, 2 * keys * size]
  int64_t length;
  float* output;  // as the query
};

void attend_lone_queries(const std::vector<LoneQuery>& texts, Heads heads);

}  // namespace braid::cpu
