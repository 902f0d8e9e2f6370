#pragma once

#include <span>
#include <vector>

#include "parallel/comm/topology.h"
#include "utils/integers.h"

namespace braid {

// How a sample lies over the context ranks. It is cut into two runs for each rank, and rank r holds
// the r-th from the front and then the r-th from the back. So every rank has as many early queries,
// which see few keys, as late ones, and causal attention is the same work for all.
struct Zigzag {
  int64_t length;  // of a whole sample
  Share rank;

  int64_t chunk_length() const { return divide(length, int64_t{2} * rank.count); }
  Interval front() const {
    return {rank.index * chunk_length(), (rank.index + 1) * chunk_length()};
  }
  Interval back() const { return {length - front().end, length - front().begin}; }

  // How many of the tokens that this rank holds come before `place`.
  int64_t local_before(int64_t place) const;

  // Turns the bounds of documents among whole samples into those among the held tokens.
  std::vector<int32_t> local_cu_seqlens(std::span<const int32_t> cu_seqlens) const;

  // This rank's queries that see any of another's keys, and the keys that they see, each as places
  // among the held tokens. Every such query sees every such key.
  struct Visibility {
    Interval queries;
    Interval keys;
  };
  Visibility visibility_of(int other) const;

  // The same in one sample of those whose `cu_seqlens` are isolated. There may then be no such
  // keys.
  Visibility visibility_of(int other, int64_t sample, std::span<const int32_t> cu_seqlens) const;
};

}  // namespace braid
