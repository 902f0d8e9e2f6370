#pragma once

#include <unordered_map>

#include "kernels/spans.h"
#include "parallel/data/buckets.h"
#include "parallel/data/tensor_copies.h"
#include "parallel/mesh.h"
#include "parallel/parameter.h"

namespace braid {

struct DataParallelOptions {
  at::ScalarType dtype = at::kFloat;  // of the weights; gradients are always float
  std::optional<uint64_t> seed = 0;   // absent: the weights stay zero, to be loaded
  bool sharded = true;  // each data rank gets, and updates, only its shard of every bucket
  bool overlap = true;  // reduce a bucket as soon as it is complete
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

  // Zeroes the gradients, and expects every use of every parameter `micro_batches` times.
  void begin_step(int64_t micro_batches);

  // After this, the gradients of owned_spans() are the global batch's.
  void finish_gradients();

  // Gives the weights of owned_spans() to the other data ranks.
  void gather_weights();

  const Mesh& mesh() const { return mesh_; }
  const at::Tensor& weights() const { return weights_; }
  const at::Tensor& gradients() const { return gradients_; }

  bool is_sharded() const { return options_.sharded; }

  // A parameter's place in the buffers, without padding, and the part of it that this rank updates,
  // which may have no length. Only the latter's state offset means anything.
  Span span_of(const Parameter& parameter) const;
  Span owned_span_of(const Parameter& parameter) const;

  // What this rank updates, without padding. State offsets lie within owned_elements().
  std::vector<Span> owned_spans() const;
  int64_t owned_elements() const { return layout_.elements() / owners(); }

  // The part of owned_spans() that this rank counts, so that over the whole job a norm sees each
  // logical element once.
  std::vector<Span> counted_spans() const;
  Span counted_span_of(const Parameter& parameter) const;

 private:
  int owners() const { return options_.sharded ? mesh_.data().size() : 1; }
  Interval shard(const Bucket& bucket) const;
  Interval owned(const Bucket& bucket) const;
  BucketLayout::Slot slot_of(const Parameter& parameter) const;
  Span span_within(const Parameter& parameter, Interval range) const;
  std::vector<Interval> tensor_copy_ranges() const;
  void share_adopted_weights() const;
  void count_use(size_t bucket);
  void start_complete_buckets();

  const Mesh& mesh_;
  DataParallelOptions options_;
  std::vector<const Parameter*> parameters_;
  std::unordered_map<const Parameter*, size_t> places_;  // in parameters_
  BucketLayout layout_;
  at::Tensor weights_;
  at::Tensor gradients_;
  std::vector<int64_t> uses_left_;   // by bucket
  std::vector<Pending> reductions_;  // of the first buckets
  TensorCopies tensor_copies_;
};

}  // namespace braid
