#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace braid {

// Deals an endless sequence of places out to sources, in proportion to their shares, and in closed
// form. The sources are halved again and again, and of a group's first n places its first half gets
// its quota, rounded. So at every prefix each of k sources is within ceil(log2 k) / 2 places of its
// quota, and it has exactly its share of each run of (the sum of the shares) places.
struct Blend {
  // Fractions of any scale, of which one is above 0.
  static Blend weighted(const std::vector<double>& weights);

  struct Draw {
    size_t source;
    int64_t earlier;  // the places that it has had before
  };

  Draw draw_at(int64_t position) const;

  // How many of the first `draws` each source gets.
  std::vector<int64_t> counts_in(int64_t draws) const;

  int64_t share_of(size_t source) const {
    return ends[source] - (source == 0 ? 0 : ends[source - 1]);
  }

  bool operator==(const Blend&) const = default;

  std::vector<int64_t> ends;  // the running sum of the shares, below 2^56
  bool interleaves = true;    // or else each source takes all of its share before the next begins
};

}  // namespace braid
