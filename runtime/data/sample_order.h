#pragma once

#include "runtime/data/blend.h"
#include "runtime/data/samples.h"

namespace braid {

// The image of `index` under a keyed pseudo-random permutation of [0, count), in O(1) memory.
int64_t permuted(int64_t index, int64_t count, uint64_t key);

// The sampler: maps a global sample id to a source and a sample. It is a pure function of these
// members, so every layout sees the same order. Each source has its own epochs, each of which
// visits every sample once.
struct SampleOrder {
  struct Source {
    const Samples* samples;
    std::optional<uint64_t> shuffle_key;  // absent: in order
    int64_t taken = 0;                    // samples consumed before blend_start
  };

  struct Choice {
    const Samples* samples;
    int64_t index;
  };

  // `position` is blend_start or later.
  Choice at(int64_t position) const;

  // The total samples of the sources with a nonzero share.
  int64_t per_epoch() const;

  int64_t token_count() const;
  bool may_mask() const;
  bool isolates_documents() const;
  bool has_preference_pairs() const {
    return sources.front().samples->corpus().has_preference_pairs();
  }

  std::vector<Source> sources;
  Blend blend;
  int64_t blend_start = 0;
};

}  // namespace braid
