#include "kernels/tuning/timing.h"

#include <algorithm>
#include <cmath>

#include "utils/device_event.h"

namespace braid {
namespace {

constexpr double kMaxCalls = 500;

// The first call may load or compile something.
int calls_per_round(c10::Device device, const std::function<void()>& candidate, double seconds) {
  candidate();
  const DeviceEvent begin(device);
  candidate();
  return static_cast<int>(
      std::clamp(std::ceil(seconds / DeviceEvent(device).seconds_since(begin)), 1.0, kMaxCalls));
}

}  // namespace

std::vector<double> time_candidates(c10::Device device,
                                    const std::vector<std::function<void()>>& candidates,
                                    double round_seconds) {
  const size_t count = candidates.size();
  std::vector<int> calls(count);
  for (size_t i = 0; i < count; ++i)
    calls[i] = calls_per_round(device, candidates[i], round_seconds);

  std::vector<DeviceEvent> marks;
  marks.reserve(kTimingRounds * count + 1);
  marks.emplace_back(device);
  for (size_t turn = 0; turn < kTimingRounds * count; ++turn) {
    for (int call = 0; call < calls[turn % count]; ++call) candidates[turn % count]();
    marks.emplace_back(device);
  }

  std::vector<double> medians(count);
  for (size_t i = 0; i < count; ++i) {
    std::vector<double> times(kTimingRounds);
    for (size_t round = 0; round < kTimingRounds; ++round) {
      const size_t turn = round * count + i;
      times[round] = marks[turn + 1].seconds_since(marks[turn]) / calls[i];
    }
    std::ranges::sort(times);
    medians[i] = times[kTimingRounds / 2];
  }
  return medians;
}

std::vector<std::function<void()>> repeated_in_graphs(
    GraphRecorder& recorder, const std::vector<std::function<void()>>& candidates) {
  constexpr int kRepeats = 8;
  std::vector<std::function<void()>> graphs(candidates.size());
  try {
    for (size_t i = 0; i < candidates.size(); ++i) {
      if (!candidates[i]) continue;
      recorder.begin();
      for (int call = 0; call < kRepeats; ++call) candidates[i]();
      graphs[i] = [replay = recorder.end(), owner_of_operands = candidates[i]] { replay(); };
    }
  } catch (const c10::Error&) {
    recorder.abandon();
    return candidates;
  }
  return graphs;
}

}  // namespace braid
