#pragma once

#include <unordered_map>

#include "kernels/spans.h"
#include "parallel/data/buckets.h"
#include "parallel/mesh.h"
#include "parallel/parameter.h"

namespace braid {

// Where each parameter lies in a rank's flat buffers, and which part of it is this rank's to
// update. Spans leave out padding, and may have no length.
class FlatLayout {
 public:
  FlatLayout(const ParameterSet& parameters, const Mesh& mesh, Sharding sharding,
             double bucket_mib);

  Sharding sharding() const { return sharding_; }
  const std::vector<Bucket>& buckets() const { return layout_.buckets; }
  size_t bucket_of(const Parameter& parameter) const { return slot_of(parameter).bucket; }

  // The ranks that sum its gradients, and among which it is shared out.
  const Communicator& replicas_of(const Bucket& bucket) const {
    return mesh_.group(bucket.replicated_over);
  }

  // The sizes of the flat weights and gradients, and of the optimizer's state.
  int64_t held_elements() const;
  int64_t owned_elements() const { return owned_elements_; }

  // What this rank updates of a bucket, as a view of the flat weights or gradients.
  at::Tensor owned_part(const at::Tensor& flat, const Bucket& bucket) const;

  // This data rank's equal share of a bucket, which is all that it updates if anything is sharded.
  at::Tensor shard_part(const at::Tensor& flat, const Bucket& bucket) const;

  // A parameter in its local shape, as a view of its whole bucket.
  at::Tensor view_in_bucket(const at::Tensor& bucket, const Parameter& parameter) const;

  // What the flat weights and gradients have of a parameter.
  Span held_span(const Parameter& parameter) const;

  // What this rank updates. Only these have a place in the optimizer's state.
  Span owned_span(const Parameter& parameter) const;
  std::vector<Span> owned_spans() const { return spans(&FlatLayout::owned_span); }

  // The part of that which lies in this data rank's share.
  Span shard_span(const Parameter& parameter) const;

  // The same, or nothing on a later copy, so that an island counts each logical element once.
  Span counted_span(const Parameter& parameter) const;
  std::vector<Span> counted_spans() const { return spans(&FlatLayout::counted_span); }

  // Where one of a parameter's spans lies in its flat local tensor.
  Interval local_range(const Parameter& parameter, const Span& span) const;

 private:
  BucketLayout::Slot slot_of(const Parameter& parameter) const { return slots_.at(&parameter); }

  // These ranges and places are in the buckets laid end to end, whole.
  Interval shard(const Bucket& bucket) const;
  Interval owned(const Bucket& bucket) const;
  int64_t state_offset(const Bucket& bucket, int64_t place) const;
  int64_t held_offset(const Bucket& bucket, int64_t place) const;
  Span span_within(const Parameter& parameter, Interval range) const;

  std::vector<Span> spans(Span (FlatLayout::*span_of)(const Parameter&) const) const;

  const ParameterSet& parameters_;
  const Mesh& mesh_;
  Sharding sharding_;
  BucketLayout layout_;
  std::unordered_map<const Parameter*, BucketLayout::Slot> slots_;
  std::unordered_map<int64_t, int64_t> state_starts_;  // by where a bucket begins
  int64_t owned_elements_ = 0;
};

}  // namespace braid
