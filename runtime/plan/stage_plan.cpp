#include "runtime/plan/stage_plan.h"

namespace braid {

ChunkBoundary ChunkBoundary::of(const dry::Workload& load, CostSimulator& sim) {
  const int64_t sharers = load.splits_stream ? 1 : load.topology.tensor;
  const int64_t whole = load.held_bytes();
  const int64_t slice = divide_up(load.held_elements(), sharers) * load.element();
  if (sharers > 1) sim.communicate({Axis::tensor, CommOp::Kind::all_gather, sharers * slice});
  return {whole, slice, sharers * slice > whole ? sharers * slice : 0, sim.take_cost()};
}

}  // namespace braid
