#pragma once

#include <map>

#include "parallel/comm/communicator.h"
#include "parallel/comm/topology.h"
#include "utils/notice.h"

namespace braid {

// A rank's process groups, like PyTorch's DeviceMesh or Megatron's parallel_state, but not global.
// All ranks construct it together, once. It must outlive whatever it is passed to.
class Mesh {
 public:
  // `connect` is not called for a group of one, so a lone rank needs none.
  Mesh(Topology topology, int rank, at::Device device, const Connect& connect,
       std::shared_ptr<FlightRecorder> recorder = std::make_shared<FlightRecorder>(),
       Notify notify = print_notice);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;

  Topology topology() const { return topology_; }
  at::Device device() const { return device_; }
  int rank() const { return world().rank(); }

  // This rank's data-parallel replica, within its island.
  Share replica() const { return {topology_.coordinates(rank()).data, topology_.data}; }

  const Communicator& group(Axis axis) const { return groups_.at(canonical_axis(axis)); }
  const Communicator& world() const { return group(Axis::world); }
  const Communicator& tensor() const { return group(Axis::tensor); }
  const Communicator& data() const { return group(Axis::data); }
  const Communicator& pipeline() const { return group(Axis::pipeline); }
  const Communicator& island() const { return group(Axis::island); }
  const Communicator& bridge() const { return group(Axis::bridge); }
  const Communicator& context() const { return group(Axis::context); }
  const Communicator& expert() const { return group(Axis::expert); }
  const Communicator& alone() const { return alone_; }

  // On a GPU, connects each pair of a group's ranks now, before its first all-to-all or exchange.
  // All of them must call.
  void connect_all_pairs(Axis axis) const;

  Watchers& watchers() const { return watchers_; }
  GraphSegmenter& graph_segmenter() const { return segmenter_; }
  FlightRecorder& flight_recorder() const { return *recorder_; }

  // Reports a fallback, after a kernel fails its check or a graph capture fails.
  const Notify& notifier() const { return notify_; }

 private:
  // Axes with the same groups share one Communicator.
  Axis canonical_axis(Axis axis) const;

  Topology topology_;
  at::Device device_;
  mutable GraphSegmenter segmenter_;  // neither of these two affects results
  mutable Watchers watchers_{segmenter_};
  std::shared_ptr<FlightRecorder> recorder_;
  Notify notify_;
  std::map<Axis, Communicator> groups_;
  Communicator alone_;
};

}  // namespace braid
