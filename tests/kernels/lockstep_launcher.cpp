#include "tests/kernels/lockstep_launcher.h"

#include <algorithm>
#include <array>
#include <barrier>
#include <numeric>
#include <thread>
#include <tuple>
#include <vector>

#include "kernels/fused/launch.h"

namespace braid::test {
namespace {

constexpr int kLanes = 3;
template <class Number>
using LaneValues = std::array<Number, kLanes>;

struct TeamState {
  std::barrier<> barrier{kLanes};
  std::tuple<LaneValues<float>, LaneValues<uint64_t>> values;
};

struct LockstepTeam {
  int lane = 0;
  TeamState* state = nullptr;

  int index() const { return lane; }
  static int size() { return kLanes; }
  void sync() const { state->barrier.arrive_and_wait(); }
  float max(float value) const { return std::ranges::max(share(value)); }
  template <class Number>
  Number sum(Number value) const {
    const LaneValues<Number> all = share(value);
    return std::accumulate(all.begin(), all.end(), Number{0});
  }

  template <class Number>
  LaneValues<Number> share(Number value) const {
    auto& values = std::get<LaneValues<Number>>(state->values);
    values.at(lane) = value;
    state->barrier.arrive_and_wait();
    const LaneValues<Number> all = values;
    state->barrier.arrive_and_wait();
    return all;
  }
};

}  // namespace

void launch_in_lockstep(const fused::Launch& launch) {
  TeamState state;
  const auto run_lane = [&](int index) {
    fused::dispatch<LockstepTeam>(launch, [&](const auto& kernel, auto lane) {
      lane.team = {index, &state};
      // Backwards, since a GPU promises no order of rows.
      for (int64_t row = launch.rows - 1; row >= 0; --row) kernel(lane, row);
    });
  };
  std::vector<std::jthread> lanes;
  lanes.reserve(kLanes);
  for (int index = 0; index < kLanes; ++index) lanes.emplace_back(run_lane, index);
}

}  // namespace braid::test
