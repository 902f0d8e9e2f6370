#include "optimizer/learning_rate.h"

#include <gmock/gmock.h>

namespace braid::test {
namespace {

void expect_rates(const OptimizerConfig& config, const std::vector<double>& expected) {
  std::vector<double> rates;
  for (int64_t step = 1; step <= std::ssize(expected); ++step) {
    rates.push_back(learning_rate(config, step, std::ssize(expected)));
  }
  EXPECT_THAT(rates, testing::Pointwise(testing::DoubleNear(1e-12), expected));
}

TEST(LearningRate, WarmsUpAndThenFollowsEachSchedule) {
  OptimizerConfig config{.lr = 10, .min_lr = 2, .warmup_steps = 2};
  expect_rates(config, {5, 10, 8, 4, 2});
  config.schedule = LrSchedule::linear;
  expect_rates(config, {5, 10, 8, 6, 4, 2});
  config.schedule = LrSchedule::constant;
  expect_rates(config, {5, 10, 10, 10});
}

TEST(LearningRate, WsdDecaysOverTheLastTenth) {
  std::vector<double> expected(20, 10);
  expected[18] = expected[19] = 5;
  expect_rates({.lr = 10, .schedule = LrSchedule::wsd}, expected);
}

TEST(LearningRate, AGivenDecayEndsAtTheLastStepAndWaitsForTheWarmUp) {
  OptimizerConfig config{
      .lr = 12, .schedule = LrSchedule::linear, .warmup_steps = 2, .decay_steps = 2};
  expect_rates(config, {6, 12, 12, 12, 6, 6});
  config.decay_steps = 100;
  expect_rates(config, {6, 12, 8, 4, 4});
  config.decay_steps = 0;
  expect_rates(config, {6, 12, 12});
  config.warmup_steps = 12;
  expect_rates(config, {1, 2, 3});
}

TEST(LearningRate, NoStepHasARateOfZero) {
  for (const auto schedule : {LrSchedule::cosine, LrSchedule::linear, LrSchedule::wsd}) {
    expect_rates({.lr = 10, .schedule = schedule}, {10});
    expect_rates({.lr = 10, .schedule = schedule, .warmup_steps = 2}, {5, 10, 10});
  }
}

}  // namespace
}  // namespace braid::test
