#pragma once

#include "parallel/data/buckets.h"
#include "parallel/data/fsdp_prefetch_plan.h"
#include "parallel/data/sharding.h"
#include "parallel/pipeline/layer_spec.h"
#include "runtime/plan/cost/rank_simulator.h"

namespace braid {

// For a weight of `element` bytes: two moments, and a master unless the weight is its own.
inline int64_t optimizer_bytes_per_weight(int64_t element) {
  return cost::kFloatBytes * (element < cost::kFloatBytes ? 3 : 2);
}

// The flat buffers of a stage's first rank, laid out as the trainer does it.
class StageState {
 public:
  // `layers` are the stage's own, chunk after chunk, and are numbered so here.
  StageState(const std::vector<const LayerSpec*>& layers, const Network& network,
             const cost::Workload& load, Sharding sharding, double bucket_mib);

  const std::vector<Bucket>& buckets() const { return layout_.buckets; }
  const std::vector<FsdpPrefetchPlan::Buckets>& buckets_by_layer() const {
    return buckets_by_layer_;
  }

  // Of a bucket: the sum of its gradients, and the sharing of its weights.
  CommOp gradient_reduction(size_t bucket) const;
  std::optional<CommOp> weight_gather(size_t bucket) const;

  int64_t weight_bytes() const { return held_ * element_; }
  int64_t gradient_bytes() const { return held_ * cost::kFloatBytes; }
  int64_t optimizer_bytes() const { return owned_ * optimizer_bytes_per_weight(element_); }

  // The tables by which its kernels find their way in the buffers.
  int64_t index_bytes() const;

  // What an island counts on this rank, and so keeps outer state for.
  int64_t shard_elements() const { return shard_; }

  // These two are a step's work before the first forward, and after the last reduction.
  Cost update(CostSimulator& sim) const;
  Cost finish(CostSimulator& sim) const;

 private:
  int64_t owned_of(const Bucket& bucket) const;

  const Network network_;
  Sharding sharding_;
  int64_t element_;
  BucketLayout layout_;
  std::vector<FsdpPrefetchPlan::Buckets> buckets_by_layer_;
  int64_t held_ = 0;  // these four count elements
  int64_t owned_ = 0;
  int64_t shard_ = 0;
  int64_t tensor_copies_ = 0;
};

}  // namespace braid
