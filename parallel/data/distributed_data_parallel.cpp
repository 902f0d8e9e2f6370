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

}  // namespace

DistributedDataParallel::DistributedDataParallel(ParameterSet& parameters, const Mesh& mesh,
                                                 DataParallelOptions options)
    : mesh_(mesh),
      options_(options),
      layout_(lay_out(parameters, options.bucket_mib, mesh.data().size())),
      weights_(at::zeros({layout_.elements()}, at::device(mesh.device()).dtype(options.dtype))),
      gradients_(at::zeros({layout_.elements()}, at::device(mesh.device()).dtype(at::kFloat))),
      uses_left_(layout_.buckets.size()) {
  for (Parameter& parameter : parameters) {
    const BucketLayout::Slot slot = layout_.slots[parameters_.size()];
    const std::vector<int64_t> shape = parameter.placement().local_shape();
    const Interval range{slot.offset, slot.offset + product(shape)};
    parameter.bind(part_of(weights_, range).view(shape), part_of(gradients_, range).view(shape),
                   options.seed, [this, slot] { count_use(slot.bucket); });
    parameters_.push_back(&parameter);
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

void DistributedDataParallel::add_span(size_t parameter, Interval within,
                                       std::vector<Span>& spans) const {
  const Placement& placement = parameters_[parameter]->placement();
  const BucketLayout::Slot slot = layout_.slots[parameter];
  const Bucket& bucket = layout_.buckets[slot.bucket];
  const Interval part = within.intersect({slot.offset, slot.offset + placement.held_elements()});
  if (part.empty()) return;
  spans.push_back({.offset = part.begin,
                   .state_offset = bucket.range.begin / owners() + part.begin - owned(bucket).begin,
                   .length = part.size(),
                   .decays = placement.shape.size() > 1});
}

std::vector<Span> DistributedDataParallel::owned_spans() const {
  std::vector<Span> spans;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    add_span(i, owned(layout_.buckets[layout_.slots[i].bucket]), spans);
  }
  return spans;
}

std::vector<Span> DistributedDataParallel::counted_spans() const {
  const auto holds_first_copy = [&](Axis axis) { return mesh_.group(axis).rank() == 0; };
  std::vector<Span> spans;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (std::ranges::all_of(parameters_[i]->placement().copied_over, holds_first_copy)) {
      add_span(i, shard(layout_.buckets[layout_.slots[i].bucket]), spans);
    }
  }
  return spans;
}

}  // namespace braid
