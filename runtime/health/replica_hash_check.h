#pragma once

#include "parallel/comm/gather.h"
#include "runtime/checkpoint/sharded_tensor.h"
#include "runtime/health/hash_mismatch.h"

namespace braid {

// A flat buffer with replicas along one axis. The tensors' values are views of it.
struct ReplicatedBuffer {
  const char* name;
  Axis axis;
  at::Tensor flat;
  ShardedTensors tensors;
};

// Detects silent data corruption, like Megatron's check_param_hashes_across_dp_replicas, but for
// weights, master weights, moments and buffers, along every axis on which a Placement has replicas.
// Ranks hash on the device and all-gather a digest per axis; per-tensor hashes follow only on a
// mismatch. All ranks must call. Make a new one when local steps start, since the replicas then
// change.
class ReplicaHashCheck {
 public:
  // `saved_state` leaves out the frozen weights, and the data replicas' weights, which are derived
  // from the masters.
  enum class Scope : uint8_t { everything, saved_state };

  ReplicaHashCheck(const ParameterSet& parameters, const DistributedOptimizer& optimizer,
                   Scope scope = Scope::everything, const std::vector<ReplicatedBuffer>& more = {});

  // Queues the hashing behind the work queued so far. The host does not wait.
  void post();

  // Waits for what was posted. Every rank gets the same answer, which is empty if all is well.
  std::vector<HashMismatch> finish();

 private:
  struct Buffer {
    at::Tensor flat;
    Spans spans;
  };

  // `offset` is where a span lies in `flat`. `is_whole`: every data rank has all of each parameter.
  void add(const char* name, const at::Tensor& flat, int64_t Span::* offset,
           std::span<const OwnedParameter> parts, bool is_whole = false);
  void add(const ReplicatedBuffer& buffer);
  void add(const FrozenWeights& frozen);
  void add(const FloatBuffers& buffers);
  bool digests_agree(std::span<const int64_t> digests) const;

  const DistributedDataParallel& model_;
  Kernels kernels_;
  std::vector<Buffer> buffers_;
  std::vector<HashedPiece> pieces_;  // in the order of the buffers' spans
  at::Tensor factors_;               // [axes, pieces]: what each piece counts for in each digest
  at::Tensor hashes_;
  std::optional<HostAllGather> digests_;
};

}  // namespace braid
