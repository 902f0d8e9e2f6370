#include "parallel/context/zigzag.h"

#include <algorithm>

namespace braid {

int64_t Zigzag::local_before(int64_t place) const {
  return std::clamp<int64_t>(place - front().begin, 0, chunk_length()) +
         std::clamp<int64_t>(place - back().begin, 0, chunk_length());
}

std::vector<int32_t> Zigzag::local_cu_seqlens(std::span<const int32_t> cu_seqlens) const {
  std::vector<int32_t> bounds(cu_seqlens.size());
  std::ranges::transform(cu_seqlens, bounds.begin(), [&](int32_t bound) {
    return static_cast<int32_t>(bound / length * 2 * chunk_length() + local_before(bound % length));
  });
  bounds.erase(std::unique(bounds.begin(), bounds.end()), bounds.end());
  return bounds;
}

// A lower rank's front chunk is before both of ours, and its back chunk after both. A higher rank's
// chunks are both between ours.
Zigzag::Visibility Zigzag::visibility_of(int other) const {
  if (other < rank.index) return {{0, 2 * chunk_length()}, {0, chunk_length()}};
  return {{chunk_length(), 2 * chunk_length()}, {0, 2 * chunk_length()}};
}

// The visible keys all precede the queries, so only the first query's document can have both.
Zigzag::Visibility Zigzag::visibility_of(int other, int64_t sample,
                                         std::span<const int32_t> cu_seqlens) const {
  const int64_t start = sample * length;
  const int64_t first_query = (other < rank.index ? front() : back()).begin;
  const auto end = std::ranges::upper_bound(cu_seqlens, start + first_query);
  const Zigzag theirs{length, {other, rank.count}};
  Visibility visible = visibility_of(other);
  visible.queries.end = local_before(*end - start);
  visible.keys.begin = theirs.local_before(*std::prev(end) - start);
  return visible;
}

}  // namespace braid
