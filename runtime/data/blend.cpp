#include "runtime/data/blend.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "utils/partition.h"

namespace braid {
namespace {

constexpr double kWholeShare = 0x1p52;

// A contiguous range of sources: their cumulative shares, and the total before them.
struct SourceGroup {
  std::span<const int64_t> ends;
  int64_t begin = 0;

  size_t half() const { return ends.size() / 2; }
  SourceGroup first() const { return {ends.first(half()), begin}; }
  SourceGroup second() const { return {ends.subspan(half()), ends[half() - 1]}; }
  int64_t share() const { return ends.back() - begin; }

  // How many of the group's first `draws` go to its first half.
  int64_t first_half_count(int64_t draws, bool interleaves) const {
    if (draws == 0) return 0;  // also covers a group with no share
    const int64_t part = first().share();
    if (!interleaves) return draws / share() * part + std::min(draws % share(), part);
    return static_cast<int64_t>((__int128_t{draws} * part + share() / 2) / share());
  }
};

}  // namespace

Blend Blend::weighted(const std::vector<double>& weights) {
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<int64_t> shares(weights.size());
  std::ranges::transform(weights, shares.begin(),
                         [&](double weight) { return std::llround(weight / sum * kWholeShare); });
  return {prefix_sum_inc(shares)};
}

Blend::Draw Blend::draw_at(int64_t position) const {
  SourceGroup group{ends};
  while (group.ends.size() > 1) {
    const int64_t before = group.first_half_count(position, interleaves);
    const bool goes_first = group.first_half_count(position + 1, interleaves) > before;
    position = goes_first ? before : position - before;
    group = goes_first ? group.first() : group.second();
  }
  return {static_cast<size_t>(group.ends.data() - ends.data()), position};
}

std::vector<int64_t> Blend::counts_in(int64_t draws) const {
  std::vector<int64_t> counts(ends.size(), draws);
  for (size_t source = 0; source < ends.size(); ++source) {
    int64_t& count = counts[source];
    for (SourceGroup group{ends}; group.ends.size() > 1;) {
      const int64_t dealt = group.first_half_count(count, interleaves);
      const bool is_in_first = &ends[source] < group.second().ends.data();
      count = is_in_first ? dealt : count - dealt;
      group = is_in_first ? group.first() : group.second();
    }
  }
  return counts;
}

}  // namespace braid
