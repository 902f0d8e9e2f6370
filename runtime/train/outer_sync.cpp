#include "runtime/train/outer_sync.h"

namespace braid {
namespace {

struct OuterSyncCost {
  int64_t bytes;
  double seconds;
};

OuterSyncOutcome meet_or_fail(OuterOptimizer& outer, int64_t step) {
  try {
    return outer.sync();
  } catch (const NonFiniteWeight& error) {
    throw FailureError(
        {.message = concat("at the meeting after step ", step, ", ", error.what(),
                           ". If it happens again, try a lower optimizer.lr or islands.outer_lr"),
         .ranks = {error.rank}});
  }
}

}  // namespace

OuterSyncRecord hold_meeting(Engine& engine, HealthChecks& watch, int64_t step) {
  const Mesh& mesh = engine.optimizer().model().mesh();
  OuterSyncOutcome outcome;
  const double own_seconds = watch.sync([&] { outcome = meet_or_fail(*engine.outer(), step); });
  HostAllGather costs = HostAllGather::of(mesh.world(), mesh.device(),
                                          OuterSyncCost{outcome.bytes_sent, own_seconds});
  int64_t bytes = 0;
  std::vector<double> seconds;
  for (const OuterSyncCost& cost : costs.read<OuterSyncCost>()) {
    bytes += cost.bytes;
    seconds.push_back(cost.seconds);
  }
  return {step, std::move(outcome.tokens), bytes, outer_sync_seconds(seconds, mesh.topology())};
}

}  // namespace braid
