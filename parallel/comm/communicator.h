#pragma once

#include <utility>

#include "parallel/comm/activity.h"
#include "parallel/comm/flight_recorder.h"
#include "parallel/comm/transport.h"
#include "utils/error.h"

namespace braid {

// An async operation, like c10d's Work. Until wait(), leave outputs alone and inputs unchanged.
class [[nodiscard]] Pending {
 public:
  Pending() = default;
  explicit Pending(std::function<void()> finish) : finish_(std::move(finish)) {}

  // On a GPU the current stream waits, not the host.
  void wait() {
    if (finish_) std::exchange(finish_, nullptr)();
  }

 private:
  std::function<void()> finish_;
};

// The result tensor of an async collective. get() must be called.
class [[nodiscard]] Arriving {
 public:
  // Without `overlap`, it waits at once.
  explicit Arriving(at::Tensor tensor, Pending pending = {}, bool overlap = true)
      : tensor_(std::move(tensor)), pending_(std::move(pending)) {
    if (!overlap) pending_.wait();
  }

  at::Tensor get() {
    pending_.wait();
    return tensor_;
  }

 private:
  at::Tensor tensor_;
  Pending pending_;
};

// A process group, under NCCL's rules: all members call the collectives in the same order, there
// are no tags, and a send may block until its receive is posted. Reductions sum. Tensors must be
// contiguous. Ranks are group-local. An input changes only if it is also the output.
class Communicator {
 public:
  // Reports waits to `watchers`, and operations to the FlightRecorder. An operation and its wait
  // must be both inside or both outside a graph capture. The last three arguments must outlive it.
  Communicator(Group group, const Connect& connect, const Watchers& watchers,
               FlightRecorder& recorder, GraphSegmenter& segmenter);

  int rank() const { return group_.index; }
  int size() const { return static_cast<int>(group_.ranks.size()); }
  Share share() const { return {rank(), size()}; }

  // Every rank gets the same bits.
  Pending all_reduce(const at::Tensor& output, const at::Tensor& input) const;
  Pending all_reduce(const at::Tensor& tensor) const { return all_reduce(tensor, tensor); }

  // An in-place all-reduce with MAX.
  Pending all_max(const at::Tensor& tensor) const;

  Pending broadcast(const at::Tensor& tensor, int root) const;

  // Only the root's `output` is used, and it may be `input`.
  Pending reduce(const at::Tensor& output, const at::Tensor& input, int root) const;

  // `output` holds size() inputs in rank order. `input` may be this rank's part of it.
  Pending all_gather(const at::Tensor& output, const at::Tensor& input) const;

  // `input` holds size() outputs in rank order. `output` may be this rank's part of it.
  Pending reduce_scatter(const at::Tensor& output, const at::Tensor& input) const;

  // Part j of rank i's input becomes part i of rank j's output. Never in place.
  Pending all_to_all(const at::Tensor& output, const at::Tensor& input) const;

  // Batched point-to-point, like batch_isend_irecv: two ranks can both send and receive without a
  // deadlock. Only the peers take part. Messages between two ranks arrive in order.
  // NCCL connects each direction at its first use, so if one rank first sends and receives in a
  // single call, its peer must too. The Mesh has already connected neighbouring stages.
  Pending exchange(std::vector<Transfer> transfers) const;

 private:
  void check_parts(const at::Tensor& whole, const at::Tensor& part) const;
  Pending start(const Operation& operation) const;
  Pending record(const Operation& operation) const;
  Activity waiting_for(const Operation& operation) const;
  RecordedOp enter(const char* operation, std::span<const Transfer> transfers) const;
  void within(const RecordedOp& call, const std::function<void()>& work) const;

  Group group_;
  const Watchers& watchers_;
  FlightRecorder& recorder_;
  GraphSegmenter& segmenter_;
  std::shared_ptr<Transport> transport_;  // null in a group of one
};

}  // namespace braid
