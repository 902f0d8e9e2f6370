#include "parallel/mesh.h"

namespace braid {

Mesh::Mesh(Topology topology, int rank, at::Device device, const Connect& connect)
    : topology_(topology), device_(device) {
  // Connecting blocks until all members arrive, so every rank takes the axes in this order.
  for (const Axis axis : {Axis::world, Axis::tensor, Axis::data, Axis::pipeline, Axis::ends}) {
    groups_.try_emplace(axis, topology.group(axis, rank), connect);
  }
}

}  // namespace braid
