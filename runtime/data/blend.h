#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace braid {

// Weighted dataset blending, like Megatron's BlendedDataset but in closed form, with no index to
// build. The sources are halved recursively, and of a group's first n draws its first half gets its
// rounded quota. So at every prefix each of k sources is within ceil(log2 k) / 2 draws of its
// quota, and gets exactly its share of each period of sum(shares) draws.
struct Blend {
  // Weights of any scale, at least one of them positive.
  static Blend weighted(const std::vector<double>& weights);

  struct Draw {
    size_t source;
    int64_t earlier;  // the source's previous draws
  };

  Draw draw_at(int64_t position) const;

  // How many of the first `draws` each source gets.
  std::vector<int64_t> counts_in(int64_t draws) const;

  int64_t share_of(size_t source) const {
    return ends[source] - (source == 0 ? 0 : ends[source - 1]);
  }

  bool operator==(const Blend&) const = default;

  std::vector<int64_t> ends;  // the running sum of the shares, below 2^56
  bool interleaves = true;    // false: each source takes its whole share in turn
};

}  // namespace braid
