#include "runtime/plan/stage_plan.h"

namespace braid {

ChunkBoundary ChunkBoundary::of(const cost::Workload& load, CostSimulator& sim) {
  const int64_t slices = load.sequence_parallel ? 1 : load.topology.tensor;
  const int64_t whole = load.local_bytes();
  const int64_t slice = divide_up(load.local_elements(), slices) * load.element();
  if (slices > 1) sim.communicate({Axis::tensor, CommOp::Kind::all_gather, slices * slice});
  return {whole, slice, slices * slice > whole ? slices * slice : 0, sim.take_cost()};
}

}  // namespace braid
