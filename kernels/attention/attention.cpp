#include "kernels/attention/attention.h"

#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>

#include <tuple>

#include "kernels/attention/cpu_attention.h"
#include "kernels/attention/gpu_attention.h"
#include "kernels/attention/varlen_attention.h"
#include "kernels/profiler.h"

namespace braid {
namespace {

bool fuses_on_cpu(Kernels kernels, const at::Tensor& any) {
  return kernels.fuses_attention() && any.is_cpu();
}

bool uses_cpu_attention(Kernels kernels, const at::Tensor& packed, GqaHeads heads) {
  return fuses_on_cpu(kernels, packed) && kernels.has_cpu_tiles() &&
         cpu::supports_attention(packed, heads);
}

AttentionOutput attend_by_head(Kernels kernels, const Qkv& qkv, GqaHeads heads,
                               const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  if (fuses_on_cpu(kernels, q)) {
    const auto [output, log_sum_exp] =
        at::_scaled_dot_product_flash_attention_for_cpu(q, k, v, /*dropout_p=*/0, mask.is_causal);
    return {by_token(output), log_sum_exp};
  }
  const AttentionBackend backend = gpu_attention_backend(kernels, qkv, heads, mask);
  return backend == AttentionBackend::reference ? reference_attention(qkv, heads, mask)
                                                : gpu_attention(backend, qkv, mask);
}

Qkv headed_gradients(Kernels kernels, const at::Tensor& dy, const Qkv& qkv, GqaHeads heads,
                     const AttentionOutput& attended, const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  if (fuses_on_cpu(kernels, q)) {
    return at::_scaled_dot_product_flash_attention_for_cpu_backward(
        dy, q, k, v, by_head(attended.output, heads), attended.log_sum_exp, /*dropout_p=*/0,
        mask.is_causal);
  }
  const AttentionBackend backend = gpu_attention_backend(kernels, qkv, heads, mask);
  return backend == AttentionBackend::reference
             ? reference_attention_backward(dy, qkv, heads, attended, mask)
             : gpu_attention_backward(backend, dy, qkv, heads, attended, mask);
}

AttentionOutput attend(Kernels kernels, const at::Tensor& packed, GqaHeads heads,
                       const at::Tensor& cu_seqlens, int64_t max_seqlen) {
  if (uses_cpu_attention(kernels, packed, heads)) return cpu::attention(packed, heads, cu_seqlens);
  if (fuses_on_cpu(kernels, packed) && cu_seqlens.defined())
    return cpu_varlen_attention(packed, heads, cu_seqlens);
  return attend_by_head(kernels, split_qkv(packed, heads), heads, {true, cu_seqlens, max_seqlen});
}

QkvGradients gradients_by_token(const Qkv& headed, at::ScalarType dtype) {
  const auto rows = [&](const at::Tensor& part) { return by_token(part).to(dtype).contiguous(); };
  return {rows(std::get<0>(headed)), rows(std::get<1>(headed)), rows(std::get<2>(headed))};
}

Qkv heads_of(const NoncausalQkv& input, GqaHeads heads) {
  const auto halves = by_head(input.keys_and_values, heads).chunk(2, 1);
  return {by_head(input.queries, heads), halves[0], halves[1]};
}

double forward_flops(const NoncausalQkv& input) {
  return 4 * static_cast<double>(input.queries.numel() * input.keys_and_values.size(1));
}

// Two GEMMs over the causal half of the scores; cu_seqlens is ignored.
double forward_flops(const at::Tensor& output) {
  return 2 * static_cast<double>(output.numel()) * static_cast<double>(output.size(1));
}

}  // namespace

Qkv split_qkv(const at::Tensor& packed, GqaHeads heads) {
  const auto parts =
      by_head(packed, heads).split_with_sizes({heads.queries, heads.keys, heads.keys}, 1);
  return {parts[0], parts[1], parts[2]};
}

AttentionOutput attention_forward(Kernels kernels, const at::Tensor& packed, GqaHeads heads,
                                  const at::Tensor& cu_seqlens, int64_t max_seqlen) {
  const ProfileScope scope(kernels, OpKind::attention);
  AttentionOutput attended = attend(kernels, packed, heads, cu_seqlens, max_seqlen);
  scope.add_tensors(packed, attended.output);
  scope.add_flops(forward_flops(attended.output));
  return attended;
}

QkvGradients attention_backward(Kernels kernels, const at::Tensor& gradient,
                                const at::Tensor& packed, GqaHeads heads,
                                const AttentionOutput& attended, const at::Tensor& cu_seqlens,
                                int64_t max_seqlen) {
  const ProfileScope scope(kernels, OpKind::attention);
  scope.add_tensors(gradient, attended.output, packed, packed);
  scope.add_flops(2 * forward_flops(attended.output));
  if (uses_cpu_attention(kernels, packed, heads))
    return cpu::attention_backward(gradient, packed, heads, attended, cu_seqlens);
  if (fuses_on_cpu(kernels, packed) && cu_seqlens.defined())
    return cpu_varlen_attention_backward(gradient, packed, heads, attended, cu_seqlens);
  return gradients_by_token(
      headed_gradients(kernels, by_head(gradient, heads), split_qkv(packed, heads), heads, attended,
                       {true, cu_seqlens, max_seqlen}),
      packed.scalar_type());
}

AttentionOutput noncausal_attention(Kernels kernels, const NoncausalQkv& input, GqaHeads heads) {
  const ProfileScope scope(kernels, OpKind::attention);
  scope.add_tensors(input.queries, input.keys_and_values, input.queries);
  scope.add_flops(forward_flops(input));
  return attend_by_head(kernels, heads_of(input, heads), heads, {false});
}

QkvGradients noncausal_attention_backward(Kernels kernels, const at::Tensor& gradient,
                                          const NoncausalQkv& input, GqaHeads heads,
                                          const AttentionOutput& attended) {
  const ProfileScope scope(kernels, OpKind::attention);
  scope.add_tensors(gradient, attended.output, input.queries, input.queries, input.keys_and_values,
                    input.keys_and_values);
  scope.add_flops(2 * forward_flops(input));
  const AttentionOutput dense{attended.output.contiguous(), attended.log_sum_exp.contiguous()};
  return gradients_by_token(headed_gradients(kernels, by_head(gradient.contiguous(), heads),
                                             heads_of(input, heads), heads, dense, {false}),
                            gradient.scalar_type());
}

}  // namespace braid
