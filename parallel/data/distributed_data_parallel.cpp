#include "parallel/data/distributed_data_parallel.h"

#include <ATen/ops/zeros.h>

#include <algorithm>

namespace braid {
namespace {

at::Tensor part_of(const at::Tensor& flat, Interval range) {
  return flat.narrow(0, range.begin, range.size());
}

BucketLayout lay_out(const ParameterSet& parameters, double bucket_mib, int data_ranks) {
  std::vector<BucketItem> items;
  for (const Parameter& parameter : parameters) {
    const Placement& placement = parameter.placement();
    items.push_back({product(placement.local_shape()), parameter.layer(), placement.summed_over});
  }
  return lay_out_buckets(items, bucket_mib * (1 << 20) / sizeof(float), data_ranks, kSpanAlignment);
}

std::vector<const Parameter*> addresses_of(const ParameterSet& parameters) {
  std::vector<const Parameter*> addresses;
  for (const Parameter& parameter : parameters) addresses.push_back(&parameter);
  return addresses;
}

std::unordered_map<const Parameter*, size_t> places_of(const ParameterSet& parameters) {
  std::unordered_map<const Parameter*, size_t> places;
  for (const Parameter& parameter : parameters) places.emplace(&parameter, places.size());
  return places;
}

}  // namespace

DistributedDataParallel::DistributedDataParallel(ParameterSet& parameters, const Mesh& mesh,
                                                 DataParallelOptions options)
    : mesh_(mesh),
      options_(options),
      parameters_(addresses_of(parameters)),
      places_(places_of(parameters)),
      layout_(lay_out(parameters, options.bucket_mib, mesh.data().size())),
      weights_(at::zeros({layout_.elements()}, at::device(mesh.device()).dtype(options.dtype))),
      gradients_(at::zeros({layout_.elements()}, at::device(mesh.device()).dtype(at::kFloat))),
      uses_left_(layout_.buckets.size()),
      tensor_copies_(mesh, tensor_copy_ranges()) {
  for (Parameter& parameter : parameters) {
    const BucketLayout::Slot slot = slot_of(parameter);
    const std::vector<int64_t> shape = parameter.placement().local_shape();
    const Interval range{slot.offset, slot.offset + product(shape)};
    parameter.bind(part_of(weights_, range).view(shape), part_of(gradients_, range).view(shape),
                   options.seed, [this, slot] { count_use(slot.bucket); });
  }
  share_adopted_weights();
}

// Drawn weights are equal on all copies by construction. A user's module makes no such promise.
void DistributedDataParallel::share_adopted_weights() const {
  for (const Parameter* parameter : parameters_) {
    if (!parameter->is_adopted()) continue;
    mesh_.data().broadcast(parameter->weight(), 0).wait();
    for (const Axis axis : parameter->placement().copied_over) {
      mesh_.group(axis).broadcast(parameter->weight(), 0).wait();
    }
  }
}

void DistributedDataParallel::begin_step(int64_t micro_batches) {
  gradients_.zero_();
  std::ranges::fill(uses_left_, 0);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    uses_left_[layout_.slots[i].bucket] += parameters_[i]->uses() * micro_batches;
  }
}

void DistributedDataParallel::count_use(size_t bucket) {
  require(--uses_left_[bucket] >= 0, "a parameter was used more often than it was declared");
  if (options_.overlap) start_complete_buckets();
}

// Always in bucket order, so that the data ranks' operations match however theirs complete.
void DistributedDataParallel::start_complete_buckets() {
  while (reductions_.size() < uses_left_.size() && uses_left_[reductions_.size()] == 0) {
    const Bucket& bucket = layout_.buckets[reductions_.size()];
    const at::Tensor whole = part_of(gradients_, bucket.range);
    reductions_.push_back(
        options_.sharded ? mesh_.data().reduce_scatter(part_of(gradients_, shard(bucket)), whole)
                         : mesh_.data().all_reduce(whole));
  }
}

void DistributedDataParallel::finish_gradients() {
  std::ranges::fill(uses_left_, 0);  // a parameter that was not used has a gradient of zero
  start_complete_buckets();
  for (Pending& reduction : reductions_) reduction.wait();
  reductions_.clear();
  for (const Bucket& bucket : layout_.buckets) {
    for (const Axis axis : bucket.summed_over) {
      mesh_.group(axis).all_reduce(part_of(gradients_, owned(bucket))).wait();
    }
  }
  tensor_copies_.align(gradients_);
}

void DistributedDataParallel::gather_weights() {
  if (!options_.sharded) return;
  std::vector<Pending> gathers;
  gathers.reserve(layout_.buckets.size());
  for (const Bucket& bucket : layout_.buckets) {
    gathers.push_back(
        mesh_.data().all_gather(part_of(weights_, bucket.range), part_of(weights_, shard(bucket))));
  }
  for (Pending& gather : gathers) gather.wait();
}

Interval DistributedDataParallel::shard(const Bucket& bucket) const {
  const int64_t length = divide(bucket.range.size(), mesh_.data().size());
  const int64_t begin = bucket.range.begin + mesh_.data().rank() * length;
  return {begin, begin + length};
}

Interval DistributedDataParallel::owned(const Bucket& bucket) const {
  return options_.sharded ? shard(bucket) : bucket.range;
}

BucketLayout::Slot DistributedDataParallel::slot_of(const Parameter& parameter) const {
  return layout_.slots.at(places_.at(&parameter));
}

Span DistributedDataParallel::span_within(const Parameter& parameter, Interval range) const {
  const Placement& placement = parameter.placement();
  const BucketLayout::Slot slot = slot_of(parameter);
  const Bucket& bucket = layout_.buckets[slot.bucket];
  const Interval part = range.intersect({slot.offset, slot.offset + placement.held_elements()});
  return {.offset = part.begin,
          .state_offset = bucket.range.begin / owners() + part.begin - owned(bucket).begin,
          .length = std::max<int64_t>(part.size(), 0),
          .decays = placement.shape.size() > 1};
}

Span DistributedDataParallel::span_of(const Parameter& parameter) const {
  return span_within(parameter, {0, layout_.elements()});
}

Span DistributedDataParallel::owned_span_of(const Parameter& parameter) const {
  return span_within(parameter, owned(layout_.buckets[slot_of(parameter).bucket]));
}

std::vector<Span> DistributedDataParallel::owned_spans() const {
  std::vector<Span> spans;
  for (const Parameter* parameter : parameters_) {
    if (const Span span = owned_span_of(*parameter); span.length > 0) spans.push_back(span);
  }
  return spans;
}

Span DistributedDataParallel::counted_span_of(const Parameter& parameter) const {
  const auto holds_first_copy = [&](Axis axis) { return mesh_.group(axis).rank() == 0; };
  const bool counts = std::ranges::all_of(parameter.placement().copied_over, holds_first_copy);
  return span_within(parameter,
                     counts ? shard(layout_.buckets[slot_of(parameter).bucket]) : Interval());
}

std::vector<Span> DistributedDataParallel::counted_spans() const {
  std::vector<Span> spans;
  for (const Parameter* parameter : parameters_) {
    if (const Span span = counted_span_of(*parameter); span.length > 0) spans.push_back(span);
  }
  return spans;
}

std::vector<Interval> DistributedDataParallel::tensor_copy_ranges() const {
  std::vector<Interval> ranges;
  for (const Parameter* parameter : parameters_) {
    if (std::ranges::count(parameter->placement().copied_over, Axis::tensor) == 0) continue;
    const Span span = owned_span_of(*parameter);
    if (span.length > 0) ranges.push_back({span.offset, span.offset + span.length});
  }
  return ranges;
}

}  // namespace braid
