#pragma once

#include "runtime/data/blend.h"
#include "runtime/data/samples.h"

namespace braid {

// Where `index` goes in the permutation of [0, count) that `key` picks. It takes no memory.
int64_t permuted(int64_t index, int64_t count, uint64_t key);

// Which sample is at each place of an endless sequence. It is a pure function of these members, so
// every layout sees the same. Each source goes through epochs of its own, and each epoch visits
// each of its samples once.
struct SampleOrder {
  struct Source {
    const Samples* samples;
    std::optional<uint64_t> shuffle_key;  // absent: in order
    int64_t taken = 0;                    // before the blend began
  };

  struct Choice {
    const Samples* samples;
    int64_t index;
  };

  // `position` is blend_start or later.
  Choice at(int64_t position) const;

  // The samples of all the sources that have a share.
  int64_t per_epoch() const;

  bool may_mask() const;
  bool isolates_documents() const;

  std::vector<Source> sources;
  Blend blend;
  int64_t blend_start = 0;
};

}  // namespace braid
