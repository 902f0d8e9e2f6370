#pragma once

#include <span>
#include <vector>

#include "parallel/comm/topology.h"
#include "utils/integers.h"

namespace braid {

// The load-balanced sequence split of context parallelism, as in Megatron-LM. A sample is cut into
// 2 * ranks chunks, and rank r holds the r-th from the front and the r-th from the back, so causal
// attention is the same work on every rank.
struct Zigzag {
  int64_t length;  // of a whole sample
  Share rank;

  int64_t chunk_length() const { return divide(length, int64_t{2} * rank.count); }
  Interval front() const {
    return {rank.index * chunk_length(), (rank.index + 1) * chunk_length()};
  }
  Interval back() const { return {length - front().end, length - front().begin}; }

  // How many local tokens come before position `place` of the sample.
  int64_t local_before(int64_t place) const;

  // Converts cu_seqlens over whole samples to cu_seqlens over the local tokens.
  std::vector<int32_t> local_cu_seqlens(std::span<const int32_t> cu_seqlens) const;

  // The local queries that attend to another rank's keys, and those keys, each indexed within its
  // rank's tokens. The block needs no mask.
  struct Visibility {
    Interval queries;
    Interval keys;
  };
  Visibility visibility_of(int other) const;

  // The same for one sample of a varlen batch. `keys` may then be empty.
  Visibility visibility_of(int other, int64_t sample, std::span<const int32_t> cu_seqlens) const;
};

}  // namespace braid
