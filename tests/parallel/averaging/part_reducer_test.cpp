#include "parallel/averaging/part_reducer.h"

#include <ATen/ops/equal.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <random>

#include "tests/support/agreement.h"
#include "tests/support/errors.h"

namespace braid::test {
namespace {

using Weights = std::vector<double>;

// Part i has i values.
at::Tensor part_from(int sender, int64_t index) { return noise({index}, index * 100 + sender); }

// In each turn a sender gives up to `burst` parts, without waiting for the others.
std::vector<at::Tensor> reduce_in_turns(const Weights& weights, int64_t parts, int64_t burst) {
  std::mt19937 random(burst);
  TensorPartReducer reducer(weights);
  std::vector<int64_t> sent(weights.size());
  std::vector<at::Tensor> means;
  while (std::ranges::min(sent) < parts) {
    const auto sender = static_cast<int>(random() % weights.size());
    for (int64_t i = 0; i < burst && sent[sender] < parts; ++i)
      reducer.add(sender, part_from(sender, sent[sender]++));
    while (const std::optional<at::Tensor> mean = reducer.take_mean()) means.push_back(*mean);
    EXPECT_EQ(std::ssize(means), std::ranges::min(sent));
  }
  EXPECT_FALSE(reducer.take_mean());
  return means;
}

TEST(TensorPartReducer, GivesEachWeightedMeanWhenItsLastPartArrivesWhateverTheOrder) {
  for (const Weights& weights : {Weights{3}, {1, 1}, {0.1, 0.2, 0.3, 7}, Weights(10, 1)}) {
    for (const int64_t parts : {0, 1, 100}) {
      const std::vector<at::Tensor> means = reduce_in_turns(weights, parts, 1);
      ASSERT_EQ(std::ssize(means), parts);
      for (int64_t i = 0; i < parts; ++i) {
        const at::Tensor sum = at::zeros({i}, at::kDouble);
        for (int sender = 0; sender < std::ssize(weights); ++sender)
          sum.add_(part_from(sender, i), weights[sender]);
        sum.div_(std::reduce(weights.begin(), weights.end()));
        EXPECT_TRUE(means[i].to(at::kDouble).allclose(sum, 0, 1e-6));
      }
      for (const int64_t burst : {10, 100})
        EXPECT_TRUE(std::ranges::equal(reduce_in_turns(weights, parts, burst), means, at::equal));
    }
  }
}

TEST(TensorPartReducer, NeitherWaitsForNorReadsASenderOfNoWeight) {
  TensorPartReducer reducer(Weights{0, 1e300, 0, 1e300});
  reducer.add(0, at::full({2}, NAN));
  reducer.add(1, at::full({2}, 3e38));
  reducer.add(3, at::full({2}, 3e38));
  EXPECT_TRUE(reducer.take_mean().value_or(at::zeros({2})).equal(at::full({2}, 3e38)));
}

TEST(TensorPartReducer, RefusesWeightsThatGiveNoMeanAndPartsThatDoNotMatch) {
  EXPECT_THAT([] { TensorPartReducer(Weights{0, 0}); },
              fails_saying<std::invalid_argument>("total weight is 0"));
  for (const double bad : {-1.0, double{NAN}, double{INFINITY}}) {
    EXPECT_THAT([&] { TensorPartReducer(Weights{2, bad}); },
                fails_saying<std::invalid_argument>("finite and not negative"));
  }
  TensorPartReducer reducer(Weights{1, 1});
  reducer.add(0, at::zeros({2}));
  reducer.add(1, at::zeros({1}));
  EXPECT_THAT([&] { reducer.take_mean(); }, fails_saying<std::invalid_argument>("another shape"));
}

}  // namespace
}  // namespace braid::test
