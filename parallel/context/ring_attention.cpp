#include "parallel/context/ring_attention.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros_like.h>

#include "kernels/attention/merge.h"
#include "parallel/context/context_shard.h"

namespace braid {

AttentionOutput RingAttention::forward(const at::Tensor& packed, const Batch& batch) const {
  Arriving keys = send_keys(packed);
  AttentionOutput attended =
      attention_forward(kernels_, packed, op_, batch.cu_seqlens, batch.max_seqlen);
  if (ring_.size() == 1) return attended;
  const at::Tensor output = attended.output.to(at::kFloat);
  const at::Tensor log_sum_exp = attended.log_sum_exp.transpose(1, 2);
  run_ring(std::move(keys), [&](int hops, const at::Tensor& remote_kv) {
    for (const KvBlock& block : blocks_after(hops, batch)) {
      merge_attention(kernels_, block.of_queries(output), block.of_queries(log_sum_exp),
                      attention_forward(kernels_for(batch), operands_of(block, packed, remote_kv),
                                        op_, {.is_causal = false}));
    }
  });
  attended.output = output.to(packed.scalar_type());
  return attended;
}

Arriving RingAttention::send_keys(const at::Tensor& packed) const {
  if (ring_.size() == 1) return Arriving({});
  return ring_shift(packed.slice(2, op_.heads.queries * op_.heads.size).contiguous());
}

// KV gradients follow their KV round the ring one hop behind, in float. The last hop, to the owner,
// overlaps its backward over its own keys.
QkvGradients RingAttention::backward(const at::Tensor& gradient, const at::Tensor& packed,
                                     const AttentionOutput& attended, const Batch& batch,
                                     Arriving keys) const {
  const auto of_own_keys = [&] {
    return attention_backward(kernels_, gradient, packed, op_, attended, batch.cu_seqlens,
                              batch.max_seqlen);
  };
  if (ring_.size() == 1) return of_own_keys();
  const GqaHeads heads = op_.heads;
  const std::array kv_widths{heads.keys * heads.size, heads.keys * heads.value_size};
  const at::Tensor of_queries = gradient.new_zeros(
      {gradient.size(0), gradient.size(1), heads.queries * heads.size}, at::kFloat);
  Arriving previous({});
  run_ring(std::move(keys), [&](int hops, const at::Tensor& remote_kv) {
    const at::Tensor kv_gradient = at::zeros_like(remote_kv, at::kFloat);
    for (const KvBlock& block : blocks_after(hops, batch)) {
      const AttentionOutput whole{
          block.of_queries(attended.output),
          block.of_queries(attended.log_sum_exp.transpose(1, 2)).transpose(1, 2)};
      const QkvGradients part = attention_backward(kernels_for(batch), block.of_queries(gradient),
                                                   operands_of(block, packed, remote_kv), op_,
                                                   whole, {.is_causal = false});
      block.of_queries(of_queries).add_(part.queries);
      const std::vector<at::Tensor> halves =
          block.of_keys(kv_gradient).split_with_sizes(kv_widths, 2);
      halves[0].copy_(part.keys);
      halves[1].copy_(part.values);
    }
    previous = ring_shift(hops > 1 ? kv_gradient.add_(previous.get()) : kv_gradient);
  });
  QkvGradients gradients = of_own_keys();
  const std::vector<at::Tensor> from_others = previous.get().split_with_sizes(kv_widths, 2);
  gradients.queries.add_(of_queries);
  gradients.keys.add_(from_others[0]);
  gradients.values.add_(from_others[1]);
  return gradients;
}

void RingAttention::run_ring(Arriving keys,
                             const std::function<void(int, const at::Tensor&)>& visit) const {
  for (int hops = 1; hops < ring_.size(); ++hops) {
    const at::Tensor remote_kv = keys.get();
    if (hops + 1 < ring_.size()) keys = ring_shift(remote_kv);
    visit(hops, remote_kv);
  }
}

std::vector<RingAttention::KvBlock> RingAttention::blocks_after(int hops,
                                                                const Batch& batch) const {
  const int owner = (ring_.rank() + ring_.size() - hops) % ring_.size();
  const int64_t samples = batch.positions.size(0);
  const Zigzag zigzag{batch.positions.size(1) * ring_.size(), ring_.share()};
  if (!batch.cu_seqlens.defined()) return {{{0, samples}, zigzag.visibility_of(owner)}};
  std::vector<KvBlock> blocks;
  for (int64_t i = 0; i < samples; ++i) {
    const Zigzag::Visibility visible = zigzag.visibility_of(owner, i, global_cu_seqlens(batch));
    if (!visible.keys.empty()) blocks.push_back({{i, i + 1}, visible});
  }
  return blocks;
}

SplitQkv RingAttention::operands_of(const KvBlock& block, const at::Tensor& packed,
                                    const at::Tensor& remote_kv) const {
  return {block.of_queries(packed).slice(2, 0, op_.heads.queries * op_.heads.size),
          block.of_keys(remote_kv)};
}

// With varlen batches, a block's shape depends on the documents' lengths.
Kernels RingAttention::kernels_for(const Batch& batch) const {
  return batch.cu_seqlens.defined() ? kernels_.with_varying_shapes() : kernels_;
}

Arriving RingAttention::ring_shift(const at::Tensor& tensor) const {
  const at::Tensor received = at::empty_like(tensor);
  const int size = ring_.size();
  Pending pending =
      ring_.exchange({{Transfer::Direction::send, (ring_.rank() + 1) % size, tensor},
                      {Transfer::Direction::receive, (ring_.rank() + size - 1) % size, received}});
  return Arriving(received, std::move(pending), overlap_);
}

}  // namespace braid
