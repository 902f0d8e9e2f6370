#include "kernels/tuned/race.h"

#include <algorithm>
#include <cmath>

#include "utils/instant.h"

namespace braid {
namespace {

constexpr double kMostCalls = 500;

// The first call may load or compile something.
int calls_to_a_round(c10::Device device, const std::function<void()>& entrant, double seconds) {
  entrant();
  const Instant begin(device);
  entrant();
  return static_cast<int>(
      std::clamp(std::ceil(seconds / Instant(device).seconds_since(begin)), 1.0, kMostCalls));
}

}  // namespace

std::vector<double> race(c10::Device device, const std::vector<std::function<void()>>& entrants,
                         double round_seconds) {
  const size_t count = entrants.size();
  std::vector<int> calls(count);
  for (size_t i = 0; i < count; ++i)
    calls[i] = calls_to_a_round(device, entrants[i], round_seconds);

  std::vector<Instant> marks;
  marks.reserve(kRaceRounds * count + 1);
  marks.emplace_back(device);
  for (size_t turn = 0; turn < kRaceRounds * count; ++turn) {
    for (int call = 0; call < calls[turn % count]; ++call) entrants[turn % count]();
    marks.emplace_back(device);
  }

  std::vector<double> medians(count);
  for (size_t i = 0; i < count; ++i) {
    std::vector<double> times(kRaceRounds);
    for (size_t round = 0; round < kRaceRounds; ++round) {
      times[round] =
          marks[round * count + i + 1].seconds_since(marks[round * count + i]) / calls[i];
    }
    std::ranges::sort(times);
    medians[i] = times[kRaceRounds / 2];
  }
  return medians;
}

}  // namespace braid
