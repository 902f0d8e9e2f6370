#include "runtime/health/replica_hash_check.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <array>

#include "kernels/hash.h"
#include "runtime/health/statistics.h"
#include "utils/hash.h"

namespace braid {
namespace {

// The axes along which a tensor can have replicas.
constexpr std::array kCopyAxes{
    Axis::data,        Axis::tensor,    Axis::embedding,       Axis::bridge,
    Axis::expert_data, Axis::replicate, Axis::expert_replicate};

uint64_t piece_key(const Placement& placement, const char* buffer, Interval range) {
  uint64_t key = named_key(named_key(0, buffer), placement.name);
  for (const Interval slice : placement.slices) key = random_bits(key, slice.begin);
  return random_bits(random_bits(key, range.begin), range.end);
}

}  // namespace

ReplicaHashCheck::ReplicaHashCheck(const ParameterSet& parameters,
                                   const DistributedOptimizer& optimizer, Scope scope,
                                   const std::vector<ReplicatedBuffer>& more)
    : model_(optimizer.model()), kernels_(optimizer.kernels()) {
  const WeightBuffers& buffers = optimizer.buffers();
  const auto spans = [&](Span (FlatLayout::*span_of)(const Parameter&) const) {
    std::vector<OwnedParameter> all;
    for (const Parameter& parameter : parameters)
      all.push_back({&parameter, (model_.layout().*span_of)(parameter)});
    return all;
  };
  if (scope == Scope::everything) {
    add("weight", buffers.weights, &Span::offset, spans(&FlatLayout::held_span),
        /*is_whole=*/model_.layout().sharding() != Sharding::weights);
    add(model_.frozen());
  } else if (!buffers.masters.defined()) {
    add("weight", buffers.weights, &Span::offset, spans(&FlatLayout::owned_span));
  }
  if (buffers.masters.defined())
    add("master weight", buffers.masters, &Span::state_offset, spans(&FlatLayout::owned_span));
  for (const OptimizerState& state : optimizer.state())
    add(state.spec.label, state.flat, &Span::moment_offset, state.parameters);
  add(model_.frozen().buffers());
  for (const ReplicatedBuffer& buffer : more) add(buffer);

  const at::Tensor factors = at::zeros({std::ssize(kCopyAxes), std::ssize(pieces_)}, at::kLong);
  auto* factor = factors.data_ptr<int64_t>();
  for (const Axis axis : kCopyAxes) {
    for (const HashedPiece& piece : pieces_) {
      // Odd, so that no change to one hash can vanish in the product.
      *factor++ =
          std::ranges::count(piece.axes, axis) > 0 ? static_cast<int64_t>(piece.key | 1) : 0;
    }
  }
  factors_ = factors.to(model_.mesh().device());
}

void ReplicaHashCheck::add(const char* name, const at::Tensor& flat, int64_t Span::* offset,
                           std::span<const OwnedParameter> parts, bool is_whole) {
  const Mesh& mesh = model_.mesh();
  const FlatLayout& layout = model_.layout();
  const bool is_local = model_.takes_local_steps();
  const int model = is_local ? mesh.bridge().rank() : 0;  // each then has its own weights
  std::vector<Span> spans;
  for (const auto& [parameter, held] : parts) {
    const Placement& placement = parameter->placement();
    std::vector<Axis> axes = placement.copied_over;
    axes.push_back(is_whole ? placement.replicated_over
                            : replicate_axis(layout.sharding(), placement.replicated_over));
    if (!is_local) axes.push_back(Axis::bridge);
    std::erase_if(axes, [&](Axis axis) { return mesh.group(axis).size() == 1; });
    if (axes.empty() || held.length == 0) continue;
    const Interval range = layout.local_range(*parameter, held);
    pieces_.push_back(
        {placement.name, name, random_bits(piece_key(placement, name, range), model), axes});
    spans.push_back({held.*offset, range.begin, held.length});
  }
  buffers_.push_back({flat, Spans(std::move(spans), mesh.device())});
}

void ReplicaHashCheck::add(const ReplicatedBuffer& buffer) {
  std::vector<Span> spans;
  for (const auto& [name, placement, range, values, written] : buffer.tensors) {
    pieces_.push_back({name, buffer.name, piece_key(placement, buffer.name, range), {buffer.axis}});
    spans.push_back({values.storage_offset(), range.begin, range.size()});
  }
  buffers_.push_back({buffer.flat, Spans(std::move(spans), model_.mesh().device())});
}

// A bucket at a time, since NF4's records do not end where a span must.
void ReplicaHashCheck::add(const FrozenWeights& frozen) {
  const Mesh& mesh = model_.mesh();
  std::vector<std::vector<const Parameter*>> members(frozen.buckets().size());
  for (const Parameter& parameter : frozen.parameters())
    members[frozen.bucket_of(parameter)].push_back(&parameter);
  for (size_t i = 0; i < members.size(); ++i) {
    std::vector<Axis> axes = frozen.buckets()[i].copied_over;
    axes.insert(axes.end(), {frozen.replicas_of(i), Axis::bridge});
    std::erase_if(axes, [&](Axis axis) { return mesh.group(axis).size() == 1; });
    if (axes.empty()) continue;
    const Placement& first = members[i].front()->placement();
    const std::string& last = members[i].back()->placement().name;
    const char* const name = "frozen weight";
    pieces_.push_back({first.name == last ? last : concat(first.name, " to ", last), name,
                       piece_key(first, name, frozen.own_elements(i)), axes});
    const at::Tensor words = frozen.shard(i).view(at::kFloat);
    buffers_.push_back({words, Spans({{.length = words.numel()}}, mesh.device())});
  }
}

void ReplicaHashCheck::add(const FloatBuffers& buffers) {
  const Mesh& mesh = model_.mesh();
  const bool is_local = model_.takes_local_steps();
  std::vector axes{Axis::data, Axis::tensor};
  if (!is_local) axes.push_back(Axis::bridge);
  std::erase_if(axes, [&](Axis axis) { return mesh.group(axis).size() == 1; });
  if (axes.empty() || buffers.parameters().empty()) return;
  std::vector<Span> spans;
  for (const Parameter& buffer : buffers.parameters()) {
    const char* const name = "buffer";
    const Interval all{0, buffer.weight().numel()};
    const uint64_t key = piece_key(buffer.placement(), name, all);
    pieces_.push_back({buffer.placement().name, name,
                       random_bits(key, is_local ? mesh.bridge().rank() : 0), axes});
    spans.push_back({buffer.weight().storage_offset(), 0, all.end});
  }
  buffers_.push_back({buffers.flat(), Spans(std::move(spans), mesh.device())});
}

void ReplicaHashCheck::post() {
  model_.await_weights();
  const auto hash = [&](const Buffer& one) { return span_hashes(kernels_, one.flat, one.spans); };
  hashes_ = at::cat(values_of(buffers_, hash));
  const Mesh& mesh = model_.mesh();
  digests_.emplace(mesh.world(), mesh.device(), factors_.mul(hashes_).sum(1));
}

std::vector<HashMismatch> ReplicaHashCheck::finish() {
  std::optional<HostAllGather> digests = std::exchange(digests_, {});
  if (!digests || digests_agree(digests->read<int64_t>())) return {};
  const Mesh& mesh = model_.mesh();
  const at::Tensor hashes = hashes_.cpu();
  const std::string own = hash_list(pieces_, {hashes.const_data_ptr<int64_t>(), pieces_.size()});
  const Json found = compare_hash_lists(gather_text(mesh.world(), mesh.device(), own));
  return Json::parse(broadcast_text(mesh.world(), mesh.device(), json_text(found)));
}

bool ReplicaHashCheck::digests_agree(std::span<const int64_t> digests) const {
  const Topology topology = model_.mesh().topology();
  for (int rank = 0; rank < topology.world(); ++rank) {
    for (size_t i = 0; i < kCopyAxes.size(); ++i) {
      const int first = topology.first_in_group(kCopyAxes.at(i), rank);
      if (digests[rank * kCopyAxes.size() + i] != digests[first * kCopyAxes.size() + i])
        return false;
    }
  }
  return true;
}

}  // namespace braid
