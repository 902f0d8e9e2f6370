#include "utils/partition.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <optional>
#include <random>
#include <tuple>

namespace braid::test {
namespace {

using Boundaries = std::vector<int64_t>;

std::vector<double> part_weights(const std::vector<double>& weights, const Boundaries& boundaries) {
  std::vector<double> parts;
  for (size_t i = 1; i < boundaries.size(); ++i) {
    parts.push_back(
        std::reduce(weights.begin() + boundaries[i - 1], weights.begin() + boundaries[i]));
  }
  return parts;
}

// Tries every set of cuts. The weights must add up exactly in doubles.
Boundaries brute_force_partition(const std::vector<double>& weights, int64_t parts) {
  const int64_t items = std::ssize(weights);
  std::optional<std::tuple<double, double, Boundaries>> best;  // the greatest wins
  for (int64_t cuts = 0; cuts < int64_t{1} << (items - 1); ++cuts) {
    Boundaries boundaries{0};
    for (int64_t i = 1; i < items; ++i) {
      if ((cuts >> (i - 1) & 1) != 0) boundaries.push_back(i);
    }
    if (std::ssize(boundaries) != parts) continue;
    boundaries.push_back(items);
    const std::vector<double> sums = part_weights(weights, boundaries);
    const std::tuple score(-std::ranges::max(sums),
                           -std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0),
                           boundaries);
    if (!best || score > *best) best = score;
  }
  return best ? std::get<2>(*best) : Boundaries();
}

TEST(Divide, IsExactOrThrows) {
  EXPECT_EQ(divide(4, 2), 2);
  EXPECT_THROW(divide(4, 5), std::invalid_argument);
  EXPECT_THROW(divide(4, 0), std::invalid_argument);
}

TEST(PrefixSum, IsInclusiveAndLeavesItsArgument) {
  const std::vector<int> numbers{3, 4, 5};
  EXPECT_EQ(prefix_sum_inc(numbers), (std::vector{3, 7, 12}));
  EXPECT_EQ(numbers, (std::vector{3, 4, 5}));
  EXPECT_TRUE(prefix_sum_inc(std::vector<double>()).empty());
}

TEST(PartitionUniform, GivesTheRemainderToTheFirstParts) {
  EXPECT_EQ(partition_uniform(8, 4), (Boundaries{0, 2, 4, 6, 8}));
  EXPECT_EQ(partition_uniform(10, 4), (Boundaries{0, 3, 6, 8, 10}));
  EXPECT_EQ(partition_uniform(2, 4), (Boundaries{0, 1, 2, 2, 2}));
  EXPECT_EQ(partition_uniform(0, 2), (Boundaries{0, 0, 0}));
}

TEST(PartitionBalanced, TakesOnePartAndTooFewItems) {
  EXPECT_EQ(partition_balanced(std::vector(10, 1.0), 1), (Boundaries{0, 10}));
  EXPECT_EQ(partition_balanced({1, 1}, 4), (Boundaries{0, 1, 2, 2, 2}));
}

TEST(PartitionBalanced, FindsKnownOptima) {
  EXPECT_EQ(partition_balanced(std::vector(8, 1.0), 4), (Boundaries{0, 2, 4, 6, 8}));
  EXPECT_EQ(partition_balanced({0, 1, 2, 3, 3, 3}, 4), (Boundaries{0, 3, 4, 5, 6}));
  EXPECT_EQ(partition_balanced({0, 1.1, 1.9, 3, 3, 3}, 4), (Boundaries{0, 3, 4, 5, 6}));
  EXPECT_EQ(partition_balanced({0, 1.1, 1.9, 3, 30}, 2), (Boundaries{0, 4, 5}));
  EXPECT_EQ(partition_balanced({0, 1.1, 30, 3}, 3), (Boundaries{0, 2, 3, 4}));
  // Evening out the parts would give {0, 2, 3, 4}, whose heaviest is 10 and not 9.
  EXPECT_EQ(partition_balanced({1, 9, 5, 3}, 3), (Boundaries{0, 1, 2, 4}));
}

TEST(PartitionBalanced, CutsBertLargeIntoEightStages) {
  std::vector<double> weights(27, 12596224);
  weights[0] = weights[26] = 52559872;
  weights[25] = 0;
  EXPECT_EQ(partition_balanced(weights, 8), (Boundaries{0, 1, 5, 9, 13, 17, 21, 26, 27}));
}

TEST(PartitionBalanced, MatchesBruteForce) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 1500; ++trial) {
    const unsigned spread = std::array{2U, 6U, 4000U}.at(trial % 3);  // small ones make ties
    std::vector<double> weights(2 + random() % 9);
    for (double& weight : weights) weight = static_cast<double>(random() % spread) / 8;
    const auto parts = static_cast<int64_t>(1 + random() % weights.size());
    ASSERT_EQ(partition_balanced(weights, parts), brute_force_partition(weights, parts))
        << testing::PrintToString(weights) << " into " << parts;
  }
}

TEST(PartitionBalanced, IsUniformForEqualWeightsWhoseSumsRound) {
  for (const double weight : {0.1, 1e-300, 1e300}) {
    EXPECT_EQ(partition_balanced(std::vector(10000, weight), 64), partition_uniform(10000, 64));
  }
}

TEST(PartitionBalanced, CutsTenThousandItemsWithTheLightestHeaviestPart) {
  std::mt19937 random(1);
  std::vector<double> weights(10000);
  for (double& weight : weights) weight = static_cast<double>(1 + random() % 1000);
  const std::vector<double> parts = part_weights(weights, partition_balanced(weights, 64));
  ASSERT_EQ(parts.size(), 64U);
  // Filling greedily is optimal for a given limit, and any lower limit must take more parts.
  int needed = 1;
  double load = 0;
  for (const double weight : weights) {
    load += weight;
    if (load < std::ranges::max(parts)) continue;
    ++needed;
    load = weight;
  }
  EXPECT_GT(needed, 64);
}

TEST(PartitionBalanced, RefusesNonsense) {
  EXPECT_THROW(partition_balanced({1, -1, 1}, 2), std::invalid_argument);
  EXPECT_THROW(partition_balanced({1, NAN, 1}, 2), std::invalid_argument);
  EXPECT_THROW(partition_balanced({1, 1}, 0), std::invalid_argument);
}

}  // namespace
}  // namespace braid::test
