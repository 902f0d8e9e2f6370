#include "runtime/health/spike_detector.h"

#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <random>

namespace braid::test {
namespace {

// The spikes in a noisy curve that falls as a run's does, with `added` to some steps' losses.
std::vector<std::vector<int64_t>> spikes_in(double noise, const std::map<int64_t, double>& added) {
  std::mt19937 random(3);
  std::normal_distribution<double> jitter(0, noise);
  SpikeDetector detector;
  std::vector<std::vector<int64_t>> found;
  for (int64_t step = 1; step <= 20'000; ++step) {
    const double loss = 2 + 9 / std::sqrt(static_cast<double>(step)) + jitter(random) +
                        (added.contains(step) ? added.at(step) : 0);
    if (const std::optional<Spike> spike = detector.add(step, loss)) found.push_back(spike->steps);
  }
  return found;
}

using Steps = std::vector<int64_t>;

TEST(SpikeDetector, IsQuietOnAHealthyCurveHoweverNoisy) {
  for (const double noise : {1e-4, 0.02, 0.3})
    EXPECT_THAT(spikes_in(noise, {}), testing::IsEmpty());
}

TEST(SpikeDetector, GivesEachSpikesStepsOnceAndLooksPastSkippedOnes) {
  EXPECT_THAT(spikes_in(0.02, {{40, 2}, {900, 3}, {901, NAN}, {902, 1}, {905, 0.7}}),
              testing::ElementsAre(Steps{40}, Steps{900, 902}, Steps{905}));
}

TEST(SpikeDetector, ALossThatStaysUpIsReportedOnce) {
  std::map<int64_t, double> added;
  for (int64_t step = 500; step <= 20'000; ++step) added[step] = 2;
  EXPECT_THAT(spikes_in(0.02, added), testing::ElementsAre(testing::Contains(500)));
}

TEST(SpikeDetector, AResumedRunKnowsItsUsualLossAtOnce) {
  SpikeDetector detector(std::vector(20, 2.0));
  detector.add(21, 5);
  const Spike spike = detector.add(22, 2).value_or(Spike());
  EXPECT_EQ(std::tuple(spike.steps, spike.peak, spike.usual), std::tuple(Steps{21}, 5, 2));
}

}  // namespace
}  // namespace braid::test
