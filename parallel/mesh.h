#pragma once

#include <map>

#include "parallel/comm/communicator.h"
#include "parallel/comm/topology.h"
#include "utils/notice.h"

namespace braid {

// One rank's place in the job, and its groups. It is built once, by all ranks together, and handed
// down; it must outlive whatever it was handed to.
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

  // Which of its island's replicas this rank belongs to.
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

  Watchers& watchers() const { return watchers_; }
  GraphSegmenter& graph_segmenter() const { return segmenter_; }
  FlightRecorder& flight_recorder() const { return *recorder_; }

  // For when a kernel fails its check, or a capture fails, and a plainer path is taken.
  const Notify& notifier() const { return notify_; }

 private:
  // Where two axes have the same groups, only one connects.
  Axis canonical_axis(Axis axis) const;

  Topology topology_;
  at::Device device_;
  mutable GraphSegmenter segmenter_;  // these two change nothing that a rank computes
  mutable Watchers watchers_{segmenter_};
  std::shared_ptr<FlightRecorder> recorder_;
  Notify notify_;
  std::map<Axis, Communicator> groups_;
  Communicator alone_;
};

}  // namespace braid
