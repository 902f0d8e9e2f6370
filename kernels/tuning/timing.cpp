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

size_t fastest_of(c10::Device device, Entrants entrants) {
  constexpr double kMinLead = 0.01;  // a smaller one may be noise
  std::vector<size_t> indices;
  for (size_t i = 0; i < entrants.size(); ++i) {
    if (entrants[i]) indices.push_back(i);
  }
  if (indices.empty()) return 0;
  std::erase(entrants, nullptr);
  const std::vector<double> seconds = time_candidates(device, entrants);
  const double enough = std::ranges::min(seconds) * (1 + kMinLead);
  return indices[std::ranges::find_if(seconds, [&](double own) { return own <= enough; }) -
                 seconds.begin()];
}

Entrants repeated_in_graphs(GraphRecorder& recorder, const Entrants& entrants) {
  constexpr int kRepeats = 8;
  Entrants graphs(entrants.size());
  try {
    for (size_t i = 0; i < entrants.size(); ++i) {
      if (!entrants[i]) continue;
      recorder.begin();
      for (int call = 0; call < kRepeats; ++call) entrants[i]();
      graphs[i] = [replay = recorder.end(), owner_of_operands = entrants[i]] { replay(); };
    }
  } catch (const c10::Error&) {
    recorder.abandon();
    return entrants;
  }
  return graphs;
}

}  // namespace braid
