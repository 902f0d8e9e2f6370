#pragma once

#include "optimizer/outer_optimizer.h"
#include "parallel/comm/gather.h"
#include "runtime/health/hash_mismatch.h"

namespace braid {

// Checks that all copies of everything have the same bits: weights, master weights and moments,
// over the data replicas and over whatever other axes their Placements name. All ranks must call.
// Islands have copies of all of that until they part, and from then on of their outer state alone;
// so make a new one when they do.
//
// Each rank hashes on its device, and shares one digest for each axis. Only if some differ are the
// hashes of the single tensors gathered.
class ReplicaHashCheck {
 public:
  // What a checkpoint saves leaves out the data replicas' weights, which follow from the masters.
  enum class Scope : uint8_t { everything, saved_state };

  ReplicaHashCheck(const ParameterSet& parameters, const DistributedOptimizer& optimizer,
                   Scope scope = Scope::everything, const OuterOptimizer* outer = nullptr);

  // Of the buffers as they are after the work queued so far. The host does not wait.
  void post();

  // Waits for what was posted. Every rank gets the same answer, which is empty if all is well.
  std::vector<HashMismatch> finish();

 private:
  struct Buffer {
    at::Tensor flat;
    Spans spans;
  };

  // Which part of a parameter a buffer is hashed for, and how that is addressed.
  enum class Part : uint8_t { weight, owned_weight, state };

  void add(const char* name, const at::Tensor& flat, Part part, const ParameterSet& parameters);
  void add_outer(const char* name, const at::Tensor& flat, const OuterOptimizer& outer);
  bool digests_agree(std::span<const int64_t> digests) const;
  std::vector<HashMismatch> find_mismatches() const;

  const DistributedDataParallel& model_;
  Kernels kernels_;
  std::vector<Buffer> buffers_;
  std::vector<HashedPiece> pieces_;  // in the order of the buffers' spans
  at::Tensor factors_;               // [axes, pieces]: what each piece counts for in each digest
  at::Tensor hashes_;
  std::optional<HostAllGather> digests_;
};

}  // namespace braid
