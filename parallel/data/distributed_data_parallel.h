#pragma once

#include "parallel/data/data_parallel_strategy.h"
#include "parallel/data/tensor_replica_sync.h"

namespace braid {

struct DataParallelOptions {
  at::ScalarType dtype = at::kFloat;  // of the weights; gradients are always float
  std::optional<uint64_t> seed = 0;   // absent: the weights stay zero, to be loaded
  Sharding sharding = Sharding::optimizer;
  bool overlap = true;  // compute goes on while weights and gradients travel
  double bucket_mib = 128;
};

// Keeps a rank's weights and gradients in two flat buffers, and sums the gradients over the ranks
// that share them. It never averages: the loss is already divided by the global batch's tokens.
// All ranks must construct it, and call its non-const members, together.
class DistributedDataParallel {
 public:
  DistributedDataParallel(ParameterSet& parameters, const Mesh& mesh, DataParallelOptions options);
  DistributedDataParallel(const DistributedDataParallel&) = delete;
  DistributedDataParallel& operator=(const DistributedDataParallel&) = delete;
  ~DistributedDataParallel();

  // Zeroes the gradients, and expects every use of every parameter `micro_batches` times.
  void begin_step(int64_t micro_batches);

  // After this, the gradients of the owned spans are those of the batch of all ranks in lockstep.
  void finish_gradients();

  // Drops a step whose recording has failed, and whose collectives were therefore never started.
  // This rank may call it alone.
  void abandon_recording() { strategy_->abandon_recording(); }

  // From now on no gradient leaves its island.
  void start_local_steps() { is_local_ = true; }
  bool takes_local_steps() const { return is_local_; }

  // The ranks that take each step as one model.
  const Communicator& lockstep() const { return is_local_ ? mesh().island() : mesh().world(); }

  // Gives the values of the counted spans to all ranks of the island that own the same elements.
  // `offset` says where a span lies in `flat`.
  void spread_counted(const at::Tensor& flat, int64_t Span::* offset) const;

  // Starts to give the weights of the owned spans to the other data ranks.
  void publish_weights() { strategy_->publish_weights(); }

  // A Parameter waits for its own weight. Whoever else reads weights() outside the owned spans, or
  // writes to it, calls this first.
  void await_weights() const { strategy_->await_weights(); }

  const Mesh& mesh() const { return flat_.mesh; }
  const FlatLayout& layout() const { return layout_; }
  const at::Tensor& weights() const { return flat_.weights; }
  const at::Tensor& gradients() const { return flat_.gradients; }

 private:
  void sum_over_islands() const;

  const ParameterSet& parameters_;
  FlatLayout layout_;
  FlatBuffers flat_;
  std::unique_ptr<DataParallelStrategy> strategy_;
  TensorReplicaSync replica_sync_;
  bool is_local_ = false;
};

}  // namespace braid
