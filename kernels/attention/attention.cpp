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

enum class AttentionForm : uint8_t {
  cpu_tiles,
  libtorch_cpu,
  libtorch_cpu_varlen,
  gpu_or_reference
};

// LibTorch's CPU kernel has one head size, no window and no soft cap, and aligns a causal mask to
// the top left.
AttentionForm form_for(Kernels kernels, const SplitQkv& input, const AttentionOp& op,
                       const AttentionMask& mask) {
  using enum AttentionForm;
  if (!kernels.fuses_attention() || !input.queries.is_cpu()) return gpu_or_reference;
  if (mask.is_causal && kernels.has_cpu_tiles() && cpu::supports_attention(op.heads))
    return cpu_tiles;
  if (op.heads.value_size != op.heads.size) return gpu_or_reference;
  const bool is_square = input.queries.size(1) == input.keys_and_values.size(1);
  if (op.soft_cap > 0 || (mask.is_causal && (op.window > 0 || !is_square))) return gpu_or_reference;
  return mask.cu_seqlens.defined() ? libtorch_cpu_varlen : libtorch_cpu;
}

Qkv heads_of(const SplitQkv& input, GqaHeads heads) {
  const at::Tensor& both = input.keys_and_values;
  const int64_t width = heads.keys * heads.size;
  return {by_head(input.queries, heads), by_head(both.slice(2, 0, width), heads),
          by_value_head(both.slice(2, width), heads)};
}

SplitQkv split_queries(const at::Tensor& packed, GqaHeads heads) {
  const int64_t width = heads.queries * heads.size;
  return {packed.slice(2, 0, width), packed.slice(2, width)};
}

AttentionOutput attend(Kernels kernels, const SplitQkv& input, const AttentionOp& op,
                       const AttentionMask& mask) {
  const AttentionForm form = form_for(kernels, input, op, mask);
  if (form == AttentionForm::cpu_tiles) return cpu::attention(input, op, mask.cu_seqlens);
  const Qkv qkv = heads_of(input, op.heads);
  if (form == AttentionForm::libtorch_cpu_varlen)
    return cpu_varlen_attention(qkv, op, mask.cu_seqlens);
  if (form == AttentionForm::libtorch_cpu) {
    const auto& [q, k, v] = qkv;
    const auto [output, log_sum_exp] = at::_scaled_dot_product_flash_attention_for_cpu(
        q, k, v, /*dropout_p=*/0, mask.is_causal, /*attn_mask=*/{}, op.scale);
    return {by_token(output), log_sum_exp};
  }
  const AttentionBackend backend = gpu_attention_backend(kernels, qkv, op, mask);
  return backend == AttentionBackend::reference ? reference_attention(qkv, op, mask)
                                                : gpu_attention(backend, qkv, op, mask);
}

Qkv headed_gradients(Kernels kernels, AttentionForm form, const at::Tensor& dy, const Qkv& qkv,
                     const AttentionOp& op, const AttentionOutput& attended,
                     const AttentionMask& mask) {
  if (form == AttentionForm::libtorch_cpu_varlen)
    return cpu_varlen_attention_backward(dy, qkv, op, attended, mask.cu_seqlens);
  if (form == AttentionForm::libtorch_cpu) {
    const auto& [q, k, v] = qkv;
    return at::_scaled_dot_product_flash_attention_for_cpu_backward(
        dy, q, k, v, by_head(attended.output, op.heads), attended.log_sum_exp, /*dropout_p=*/0,
        mask.is_causal, /*attn_mask=*/{}, op.scale);
  }
  const AttentionBackend backend = gpu_attention_backend(kernels, qkv, op, mask);
  return backend == AttentionBackend::reference
             ? reference_attention_backward(dy, qkv, op, attended, mask)
             : gpu_attention_backward(backend, dy, qkv, op, attended, mask);
}

QkvGradients attend_backward(Kernels kernels, const at::Tensor& gradient, const SplitQkv& input,
                             const AttentionOp& op, const AttentionOutput& attended,
                             const AttentionMask& mask) {
  const AttentionForm form = form_for(kernels, input, op, mask);
  if (form == AttentionForm::cpu_tiles)
    return cpu::attention_backward(gradient, input, op, attended, mask.cu_seqlens);
  const auto [dq, dk, dv] = headed_gradients(kernels, form, by_value_head(gradient, op.heads),
                                             heads_of(input, op.heads), op, attended, mask);
  const auto rows = [&](const at::Tensor& part) {
    return by_token(part).to(gradient.scalar_type()).contiguous();
  };
  return {rows(dq), rows(dk), rows(dv)};
}

// Two GEMMs over the visible scores; cu_seqlens is ignored.
double forward_flops(const SplitQkv& input, const AttentionOp& op, const AttentionMask& mask) {
  const auto causal_scores = [&](int64_t length) {
    return length > 0 ? op.mean_keys(length) * static_cast<double>(length) : 0;
  };
  const int64_t queries = input.queries.size(1);
  const int64_t keys = input.keys_and_values.size(1);
  const double scores = mask.is_causal ? causal_scores(keys) - causal_scores(keys - queries)
                                       : static_cast<double>(queries * keys);
  const GqaHeads heads = op.heads;
  return 2 * scores *
         static_cast<double>(input.queries.size(0) * heads.queries *
                             (heads.size + heads.value_size));
}

void profile_backward(const ProfileScope& scope, const at::Tensor& gradient, const SplitQkv& input,
                      const AttentionOp& op, const AttentionMask& mask) {
  scope.add_tensors(gradient, gradient, input.queries, input.queries, input.keys_and_values,
                    input.keys_and_values);
  scope.add_flops(2 * forward_flops(input, op, mask));
}

}  // namespace

Qkv split_qkv(const at::Tensor& packed, GqaHeads heads) {
  return heads_of(split_queries(packed, heads), heads);
}

AttentionOutput attention_forward(Kernels kernels, const at::Tensor& packed, const AttentionOp& op,
                                  const at::Tensor& cu_seqlens, int64_t max_seqlen) {
  return attention_forward(kernels, split_queries(packed, op.heads), op,
                           {true, cu_seqlens, max_seqlen});
}

AttentionOutput attention_forward(Kernels kernels, const SplitQkv& input, const AttentionOp& op,
                                  const AttentionMask& mask) {
  const ProfileScope scope(kernels, OpKind::attention);
  scope.add_tensors(input.queries, input.keys_and_values, input.queries);
  scope.add_flops(forward_flops(input, op, mask));
  return attend(kernels, input, op, mask);
}

QkvGradients attention_backward(Kernels kernels, const at::Tensor& gradient,
                                const at::Tensor& packed, const AttentionOp& op,
                                const AttentionOutput& attended, const at::Tensor& cu_seqlens,
                                int64_t max_seqlen) {
  const SplitQkv input = split_queries(packed, op.heads);
  const AttentionMask mask{true, cu_seqlens, max_seqlen};
  const ProfileScope scope(kernels, OpKind::attention);
  profile_backward(scope, gradient, input, op, mask);
  return attend_backward(kernels, gradient, input, op, attended, mask);
}

QkvGradients attention_backward(Kernels kernels, const at::Tensor& gradient, const SplitQkv& input,
                                const AttentionOp& op, const AttentionOutput& attended,
                                const AttentionMask& mask) {
  const ProfileScope scope(kernels, OpKind::attention);
  profile_backward(scope, gradient, input, op, mask);
  return attend_backward(kernels, gradient.contiguous(), input, op,
                         {attended.output.contiguous(), attended.log_sum_exp.contiguous()}, mask);
}

}  // namespace braid
