#include "runtime/plan/stage_state.h"

namespace braid {
namespace {

using dry::kFloatBytes;

// The two tables of spans each have a row for this many elements.
constexpr int64_t kElementsInARow = 8192;
constexpr int64_t kRowBytes = 32;

struct Declared {
  Placement placement;
  std::vector<int> layers;
};

// In the order of their first use, as a ParameterSet has them.
std::vector<Declared> declare_all(const std::vector<const LayerSpec*>& layers, bool splits_stream) {
  std::vector<Declared> parameters;
  std::map<std::string_view, size_t> places;
  for (int layer = 0; layer < std::ssize(layers); ++layer) {
    for (const Placement& placement : layers[layer]->parameters) {
      const auto [place, is_new] = places.emplace(placement.name, parameters.size());
      if (is_new) parameters.push_back({placement.beside_stream(splits_stream)});
      parameters[place->second].layers.push_back(layer);
    }
  }
  return parameters;
}

}  // namespace

StageState::StageState(const std::vector<const LayerSpec*>& layers, const Network& network,
                       const dry::Workload& load, Sharding sharding, double bucket_mib)
    : network_(network),
      sharding_(sharding),
      element_(load.element()),
      buckets_by_layer_(layers.size()) {
  const std::vector<Declared> parameters = declare_all(layers, load.splits_stream);
  std::vector<BucketItem> items(parameters.size());
  std::ranges::transform(parameters, items.begin(), [](const Declared& parameter) {
    return BucketItem::of(parameter.placement, parameter.layers.front());
  });
  layout_ = lay_out_flat_buffers(items, sharding, bucket_mib,
                                 [&](Axis axis) { return network.ranks(axis); });
  for (const Bucket& bucket : buckets()) {
    owned_ += owned_of(bucket);
    shard_ += bucket.range.size() / network.ranks(bucket.replicated_over);
  }
  held_ = sharding == Sharding::weights ? owned_ : layout_.elements();
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto [offset, index] = layout_.slots[i];
    for (const int layer : parameters[i].layers) buckets_by_layer_[layer].insert(index);
    if (!copies_may_drift(load.topology) || !parameters[i].placement.has_unsummed_copies())
      continue;
    const int64_t owned_end = buckets()[index].range.begin + owned_of(buckets()[index]);
    tensor_copies_ += std::clamp<int64_t>(owned_end - offset, 0, items[i].elements);
  }
}

int64_t StageState::owned_of(const Bucket& bucket) const {
  return bucket.range.size() /
         (sharding_ == Sharding::none ? 1 : network_.ranks(bucket.replicated_over));
}

Traffic StageState::reduction(size_t bucket) const {
  return {buckets()[bucket].replicated_over,
          sharding_ == Sharding::none ? Traffic::Kind::all_reduce : Traffic::Kind::reduce_scatter,
          buckets()[bucket].range.size() * kFloatBytes};
}

std::optional<Traffic> StageState::gathering(size_t bucket) const {
  if (sharding_ == Sharding::none) return {};
  return Traffic{buckets()[bucket].replicated_over, Traffic::Kind::all_gather,
                 buckets()[bucket].range.size() * element_};
}

int64_t StageState::index_bytes() const {
  return tensor_copies_ * dry::kIndexBytes + (owned_ + shard_) / kElementsInARow * kRowBytes;
}

Cost StageState::update(Ledger& ledger) const {
  ledger.move(2 * optimizer_bytes() + owned_ * (kFloatBytes + element_), Expense::update);
  ledger.move(gradient_bytes(), Expense::update);  // which are set to zero
  return ledger.close();
}

Cost StageState::finish(Ledger& ledger) const {
  for (const Bucket& bucket : buckets()) {
    for (const Axis axis : bucket.summed_over)
      ledger.send({axis, Traffic::Kind::all_reduce, owned_of(bucket) * kFloatBytes});
  }
  ledger.send({Axis::tensor, Traffic::Kind::broadcast, tensor_copies_ * kFloatBytes});
  ledger.move(shard_ * kFloatBytes, Expense::update);  // for their norm
  return ledger.close();
}

}  // namespace braid
