#include "runtime/meeting.h"

namespace braid {
namespace {

struct MeetingCost {
  int64_t bytes;
  double seconds;
};

MeetingOutcome meet_or_fail(OuterOptimizer& outer, int64_t step) {
  try {
    return outer.meet();
  } catch (const NonFiniteWeight& error) {
    throw FailureError(
        {.message = concat("at the meeting after step ", step, ", ", error.what(),
                           ". If it happens again, try a lower optimizer.lr or islands.outer_lr"),
         .ranks = {error.rank}});
  }
}

}  // namespace

MeetingRecord hold_meeting(Engine& engine, Watch& watch, int64_t step) {
  const Mesh& mesh = engine.optimizer().model().mesh();
  MeetingOutcome outcome;
  const double own_seconds = watch.meet([&] { outcome = meet_or_fail(*engine.outer(), step); });
  Gathered costs =
      Gathered::of(mesh.world(), mesh.device(), MeetingCost{outcome.bytes_sent, own_seconds});
  int64_t bytes = 0;
  std::vector<double> seconds;
  for (const MeetingCost& cost : costs.read<MeetingCost>()) {
    bytes += cost.bytes;
    seconds.push_back(cost.seconds);
  }
  return {step, std::move(outcome.tokens), bytes, meeting_seconds(seconds, mesh.topology())};
}

}  // namespace braid
