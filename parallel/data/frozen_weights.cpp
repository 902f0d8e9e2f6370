#include "parallel/data/frozen_weights.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "kernels/spans.h"
#include "parallel/data/nf4_blocks.h"

namespace braid {
namespace {

// Bounds the temporaries of converting to and from NF4.
constexpr int64_t kElementsConverted = 1 << 22;

std::vector<Interval> pieces_to_convert(Interval range, int64_t unit) {
  const int64_t length = round_up(kElementsConverted, unit);
  std::vector<Interval> pieces;
  for (int64_t begin = range.begin; begin < range.end; begin += length)
    pieces.push_back({begin, std::min(begin + length, range.end)});
  return pieces;
}

}  // namespace

FrozenWeights::FrozenWeights(ParameterSet& parameters, const Mesh& mesh, Sharding sharding,
                             at::ScalarType dtype, Kernels kernels)
    : parameters_(parameters.frozen()),
      mesh_(mesh),
      sharding_(sharding == Sharding::weights ? sharding : Sharding::none),
      dtype_(dtype),
      kernels_(kernels),
      layout_(mesh.topology(), sharding_),
      buffers_(parameters, mesh.device()) {
  for (const Parameter& parameter : parameters_) {
    slots_[&parameter] = layout_.add(parameter.placement(), parameter.layers().front());
    if (parameter.placement().is_nf4 && !codec_) codec_ = std::make_unique<Nf4Codec>(mesh.device());
  }
  for (size_t i = 0; i < buckets().size(); ++i) {
    const int64_t bytes = round_up(shard_bytes(i), kSpanAlignment * sizeof(float));
    shards_.push_back(at::zeros({bytes}, at::device(mesh.device()).dtype(at::kByte)));
  }
  if (sharding_ == Sharding::weights) return;
  for (Parameter& parameter : parameters.frozen()) {
    const at::Tensor& bucket = shards_[bucket_of(parameter)];
    if (parameter.placement().is_nf4) {
      parameter.bind({[this, &bucket, &parameter] { return weight_in(bucket, parameter); }});
    } else {
      parameter.bind({[weight = weight_in(bucket, parameter)] { return weight; }});
    }
  }
}

void FrozenWeights::load(const WeightSource& source) const {
  buffers_.load(source);
  for (const Parameter& parameter : parameters_) {
    const Interval held = held_range(parameter);
    if (held.empty()) continue;
    const std::optional<Nf4Format>& nf4 = bucket_with(parameter).nf4;
    if (!nf4) {
      source(parameter.placement(), held, values_of(parameter, held));
      continue;
    }
    for (const Interval piece : pieces_to_convert(held, nf4->record_elements()))
      quantize(parameter, *nf4, piece, source);
  }
}

void FrozenWeights::quantize(const Parameter& parameter, Nf4Format format, Interval range,
                             const WeightSource& source) const {
  const Placement& placement = parameter.placement();
  const at::Tensor records = held_bytes(parameter, range);
  const int64_t count = round_up(range.size(), format.record_elements());
  const Nf4Values local{records.new_zeros({count}), records.new_zeros({count}, at::kFloat)};
  for (const Tile& tile : placement.tiles(range)) {
    const Nf4Values part = quantize_box(*codec_, placement, tile.box, source, mesh_.device());
    view_of_tile(local.codes, range.begin, tile).copy_(part.codes);
    view_of_tile(local.absmax, range.begin, tile).copy_(part.absmax);
  }
  records.copy_(Nf4Codec::pack(local, format));
}

Axis FrozenWeights::replicas_of(size_t bucket) const {
  return replicate_axis(sharding_, buckets()[bucket].replicated_over);
}

Arriving FrozenWeights::gather(size_t bucket) const {
  const at::Tensor own = shards_[bucket].narrow(0, 0, shard_bytes(bucket));
  const at::Tensor whole = own.new_empty({own.numel() * buckets()[bucket].shards});
  const Communicator& group = mesh_.group(shard_axis(buckets()[bucket].replicated_over));
  return Arriving(whole, group.all_gather(whole, own));
}

at::Tensor FrozenWeights::weight_in(const at::Tensor& bucket, const Parameter& parameter) const {
  const Shape shape = parameter.placement().local_shape();
  const at::Tensor bytes = bytes_in(bucket, 0, parameter, {0, product(shape)});
  const std::optional<Nf4Format>& nf4 = bucket_with(parameter).nf4;
  const at::Tensor flat = nf4 ? codec_->unpack(kernels_, bytes, *nf4, dtype_) : bytes.view(dtype_);
  return flat.narrow(0, 0, product(shape)).view(shape);
}

Interval FrozenWeights::held_range(const Parameter& parameter) const {
  const auto [offset, bucket] = slots_.at(&parameter);
  const Interval own = own_elements(bucket);
  return Interval{own.begin - offset, own.end - offset}.intersect(
      {0, parameter.placement().held_elements()});
}

Interval FrozenWeights::saved_range(const Parameter& parameter) const {
  const Interval held = held_range(parameter);
  const auto is_later_copy = [&](Axis axis) { return mesh_.group(axis).rank() > 0; };
  if (held.empty() || is_later_copy(Axis::bridge) ||
      std::ranges::any_of(parameter.placement().copied_over, is_later_copy))
    return {};
  const Share share = mesh_.group(replicas_of(bucket_of(parameter))).share();
  const int64_t length =
      round_up(divide_up(held.size(), share.count), bucket_with(parameter).unit());
  const int64_t begin = held.begin + share.index * length;
  return held.intersect({begin, begin + length});
}

at::Tensor FrozenWeights::values_of(const Parameter& parameter, Interval range) const {
  const std::optional<Nf4Format>& nf4 = bucket_with(parameter).nf4;
  if (!nf4) return held_bytes(parameter, range).view(dtype_).narrow(0, 0, range.size());
  at::Tensor values = at::empty({range.size()}, at::kFloat);
  for (const Interval piece : pieces_to_convert(range, nf4->record_elements())) {
    const at::Tensor all = codec_->unpack(kernels_, held_bytes(parameter, piece), *nf4, at::kFloat);
    values.narrow(0, piece.begin - range.begin, piece.size()).copy_(all.narrow(0, 0, piece.size()));
  }
  return values;
}

at::Tensor FrozenWeights::bytes_in(const at::Tensor& memory, int64_t first,
                                   const Parameter& parameter, Interval range) const {
  const auto [offset, index] = slots_.at(&parameter);
  const FrozenBucket& bucket = buckets()[index];
  const auto element_size = static_cast<int64_t>(c10::elementSize(dtype_));
  return memory.narrow(0, bucket.bytes_of(offset + range.begin - first, element_size),
                       bucket.bytes_of(round_up(range.size(), bucket.unit()), element_size));
}

at::Tensor FrozenWeights::held_bytes(const Parameter& parameter, Interval range) const {
  const size_t bucket = bucket_of(parameter);
  return bytes_in(shards_[bucket], own_elements(bucket).begin, parameter, range);
}

Interval FrozenWeights::own_elements(size_t bucket) const {
  const FrozenBucket& whole = buckets()[bucket];
  const int64_t length = whole.elements / whole.shards;
  const int index = whole.shards > 1 ? mesh_.group(shard_axis(whole.replicated_over)).rank() : 0;
  return {index * length, (index + 1) * length};
}

int64_t FrozenWeights::shard_bytes(size_t bucket) const {
  return buckets()[bucket].bytes_of(own_elements(bucket).size(),
                                    static_cast<int64_t>(c10::elementSize(dtype_)));
}

}  // namespace braid
