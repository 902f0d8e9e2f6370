#include "runtime/health/divergence_detector.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <random>

namespace braid::test {
namespace {

constexpr double kBatchNoise = 0.05;

// Follows a noisy curve that falls as a run's does, with `added` to each step's loss.
DivergenceDetector trend_after(int64_t steps, const std::function<double(double)>& added,
                               const std::function<void(const DivergenceDetector&)>& look = {}) {
  std::mt19937 random(1);
  std::normal_distribution<double> jitter(0, kBatchNoise);
  DivergenceDetector trend;
  for (int64_t step = 1; step <= steps; ++step) {
    const auto at = static_cast<double>(step);
    trend.add(step, 2 + 9 / at + jitter(random) + added(at));
    if (look) look(trend);
  }
  return trend;
}

TEST(DivergenceDetector, NeverConfirmsAndSeldomSuspectsAHealthyCurve) {
  int suspicions = 0;
  trend_after(
      50'000, [](double) { return 0; },
      [&](const DivergenceDetector& trend) {
        ASSERT_THAT(trend.confirmed(), testing::IsEmpty());
        suspicions += trend.suspected() ? 1 : 0;
      });
  EXPECT_LT(suspicions, 50'000 / 5);
}

TEST(DivergenceDetector, DatesARiseToWithinAFewTimesTheNoiseHoweverSlowItIs) {
  for (const double slope : {1.0, 1e-2, 1e-3, 1e-4, 2e-5}) {
    const auto rise = [&](double step) { return slope * std::max(step - 1000, 0.0); };
    const DivergenceDetector trend = trend_after(1100 + std::llround(0.3 / slope), rise);
    ASSERT_THAT(trend.confirmed(), testing::Not(testing::IsEmpty())) << slope;
    const auto first = static_cast<double>(trend.confirmed().front().step);
    EXPECT_GT(first, 980) << slope;
    EXPECT_LT(rise(first - 1), 2.5 * kBatchNoise) << slope;
  }
}

TEST(DivergenceDetector, ForgetsARiseThatHealsAndLooksPastShortSpikes) {
  const auto bump = [](double step) { return step > 500 && step <= 600 ? 1 : 0; };
  EXPECT_THAT(trend_after(600, bump).confirmed(), testing::SizeIs(1));
  EXPECT_THAT(trend_after(650, bump).confirmed(), testing::IsEmpty());
  const auto spikes = [](double step) { return std::fmod(step, 100) < 3 ? 5 : 0; };
  trend_after(2000, spikes, [](const DivergenceDetector& trend) {
    ASSERT_THAT(trend.confirmed(), testing::IsEmpty());
  });
}

TEST(DivergenceDetector, HarderDataDoesNotHideALaterDivergenceNorDoLaterOnesPushItOut) {
  const auto stairs = [](double step) { return std::floor((step - 1) / 2000); };
  const DivergenceDetector trend = trend_after(11'000, stairs);
  const auto near = [](int64_t step) {
    return testing::Field(&Divergence::step,
                          testing::AllOf(testing::Gt(step - 20), testing::Le(step)));
  };
  EXPECT_THAT(trend.confirmed(), testing::ElementsAre(near(2001), near(4001), near(10'001)));
}

TEST(DivergenceDetector, ARunThatEndsInARiseConcludesOnLessEvidence) {
  DivergenceDetector trend = trend_after(1008, [](double step) { return step > 1000 ? 3 : 0; });
  EXPECT_TRUE(trend.suspected() && trend.confirmed().empty());
  trend.conclude();
  EXPECT_THAT(trend.confirmed(), testing::SizeIs(1));
}

}  // namespace
}  // namespace braid::test
