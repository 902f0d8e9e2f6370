#include "parallel/mesh.h"

#include <ATen/ops/zeros.h>

#include <set>

namespace braid {
namespace {

// Schedules batch their transfers differently on two neighbours, which a first use does not allow.
void connect_neighbours(const Communicator& stages, at::Device device) {
  std::vector<Transfer> transfers;
  const int size = stages.size();
  for (const int peer : std::set{(stages.rank() + size - 1) % size, (stages.rank() + 1) % size}) {
    if (peer == stages.rank()) continue;
    transfers.push_back({Transfer::Direction::send, peer, at::zeros({1}, device)});
    transfers.push_back({Transfer::Direction::receive, peer, at::zeros({1}, device)});
  }
  stages.exchange(std::move(transfers)).wait();
}

}  // namespace

Mesh::Mesh(Topology topology, int rank, at::Device device, const Connect& connect,
           std::shared_ptr<Journal> journal)
    : topology_(topology),
      device_(device),
      journal_(std::move(journal)),
      alone_({.ranks = {rank}}, nullptr, watchers_, *journal_, tape_) {
  // Connecting blocks until all members arrive, so every rank takes the axes in this order.
  for (const Axis axis :
       {Axis::world, Axis::tensor, Axis::data, Axis::pipeline, Axis::ends, Axis::island,
        Axis::bridge, Axis::context, Axis::expert, Axis::expert_data}) {
    if (standing_for(axis) != axis) continue;
    groups_.try_emplace(axis, topology.group(axis, rank), connect, watchers_, *journal_, tape_);
  }
  connect_neighbours(pipeline(), device);
}

Axis Mesh::standing_for(Axis axis) const {
  if (axis == Axis::island && topology_.islands == 1) return Axis::world;
  return axis == Axis::expert_data && topology_.expert == 1 ? Axis::data : axis;
}

}  // namespace braid
