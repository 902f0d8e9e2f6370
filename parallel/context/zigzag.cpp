#include "parallel/context/zigzag.h"

#include <algorithm>

namespace braid {

int64_t Zigzag::held_before(int64_t place) const {
  return std::clamp<int64_t>(place - front().begin, 0, run()) +
         std::clamp<int64_t>(place - back().begin, 0, run());
}

std::vector<int32_t> Zigzag::held_documents(std::span<const int32_t> documents) const {
  std::vector<int32_t> bounds(documents.size());
  std::ranges::transform(documents, bounds.begin(), [&](int32_t bound) {
    return static_cast<int32_t>(bound / length * 2 * run() + held_before(bound % length));
  });
  bounds.erase(std::unique(bounds.begin(), bounds.end()), bounds.end());
  return bounds;
}

// A lower rank's front run lies before both of ours, and its back run after both. Both of a higher
// rank's lie between ours.
Zigzag::Sight Zigzag::sight_of(int other) const {
  if (other < rank.index) return {{0, 2 * run()}, {0, run()}};
  return {{run(), 2 * run()}, {0, 2 * run()}};
}

// All those keys come before all those queries, so only the first query's document can have both.
Zigzag::Sight Zigzag::sight_of(int other, int64_t sample,
                               std::span<const int32_t> documents) const {
  const int64_t start = sample * length;
  const int64_t first_query = (other < rank.index ? front() : back()).begin;
  const auto end = std::ranges::upper_bound(documents, start + first_query);
  const Zigzag theirs{length, {other, rank.count}};
  Sight sight = sight_of(other);
  sight.queries.end = held_before(*end - start);
  sight.keys.begin = theirs.held_before(*std::prev(end) - start);
  return sight;
}

}  // namespace braid
