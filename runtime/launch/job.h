#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "parallel/mesh.h"
#include "runtime/launch/environment.h"

namespace braid {

// This process's membership of a job: over NCCL on a GPU, and over Gloo on a CPU.
class Job {
 public:
  // Returns when this rank's groups are connected.
  Job(const RankEnvironment& environment, Topology topology, at::Device device);

  const Mesh& mesh() const { return mesh_; }

  // Shared by the ranks. Any thread may use it.
  c10d::Store& store() const { return *store_; }

  // Waits until every rank has finished, so that none closes a connection that another still reads.
  void finish() const;

 private:
  void arrive_at(const std::string& point) const;

  RankEnvironment environment_;
  c10::intrusive_ptr<c10d::Store> store_;
  Mesh mesh_;
};

}  // namespace braid
