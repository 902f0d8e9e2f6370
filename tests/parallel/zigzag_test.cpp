#include "parallel/context/zigzag.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace braid::test {
namespace {

std::vector<int64_t> places_held(const Zigzag& zigzag) {
  std::vector<int64_t> places;
  for (const Interval run : {zigzag.front(), zigzag.back()}) {
    for (int64_t place = run.begin; place < run.end; ++place) places.push_back(place);
  }
  return places;
}

TEST(Zigzag, GivesEveryRankTheSameCausalWork) {
  for (const int ranks : {1, 2, 3, 8}) {
    for (int rank = 0; rank < ranks; ++rank) {
      int64_t pairs = 0;
      for (const int64_t place : places_held({48, {rank, ranks}})) pairs += place + 1;
      EXPECT_EQ(pairs * ranks, 48 * 49 / 2);
    }
  }
}

// Checks the second of two samples.
void expect_matches_the_mask(const Zigzag& own, int other, const std::vector<int32_t>& cu_seqlens) {
  const auto document_of = [&](int64_t place) {
    return std::ranges::upper_bound(cu_seqlens, own.length + place);
  };
  const auto has = [](Interval range, int64_t i) { return range.begin <= i && i < range.end; };
  const Zigzag::Visibility visible = own.visibility_of(other, 1, cu_seqlens);
  const std::vector<int64_t> queries = places_held(own);
  const std::vector<int64_t> keys = places_held({own.length, {other, own.rank.count}});
  for (int64_t i = 0; i < std::ssize(queries); ++i) {
    for (int64_t j = 0; j < std::ssize(keys); ++j) {
      ASSERT_EQ(has(visible.queries, i) && has(visible.keys, j),
                keys[j] <= queries[i] && document_of(keys[j]) == document_of(queries[i]));
    }
  }
}

TEST(Zigzag, VisibilityMatchesTheCausalMask) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const int ranks = 2 + trial % 3;
    std::vector<int32_t> cu_seqlens;
    for (int32_t place = 0; place <= 48; ++place) {
      if (place % 24 == 0 || random() % (2 + trial % 20) == 0) cu_seqlens.push_back(place);
    }
    for (int rank = 0; rank < ranks; ++rank) {
      for (int hops = 1; hops < ranks; ++hops)
        expect_matches_the_mask({24, {rank, ranks}}, (rank + hops) % ranks, cu_seqlens);
    }
  }
}

}  // namespace
}  // namespace braid::test
