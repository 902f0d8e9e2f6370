#include "kernels/attention/gpu_attention.h"

#include <ATen/Context.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_backward.h>
#include <ATen/ops/arange.h>

#include "utils/gpu.h"

namespace braid {
namespace {

constexpr Candidate kCudnnAttention{"cuDNN's attention", "flash attention"};

// The varlen (THD) layout: [tokens, heads, size].
at::Tensor as_thd(const at::Tensor& headed) { return headed.transpose(1, 2).flatten(0, 1); }

// The grid has blocks for this many queries of every document.
int64_t max_seqlen_of(const at::Tensor& q, const AttentionMask& mask) {
  return mask.max_seqlen > 0 ? std::min(mask.max_seqlen, q.size(2)) : q.size(2);
}

AttentionOutput flash_varlen_forward(const Qkv& qkv, const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  const at::Tensor& cu_seqlens = mask.cu_seqlens;
  const int64_t max_seqlen = max_seqlen_of(q, mask);
  const auto result = at::_flash_attention_forward(
      as_thd(q), as_thd(k), as_thd(v), cu_seqlens, cu_seqlens, max_seqlen, max_seqlen,
      /*dropout_p=*/0, /*is_causal=*/true, /*return_debug_mask=*/false);
  return {std::get<0>(result).reshape({q.size(0), q.size(2), -1}),
          std::get<1>(result).unflatten(1, {q.size(0), -1}).transpose(0, 1)};
}

// `output` is [samples, heads, sequence, size], like `gradient`.
Qkv flash_varlen_backward(const at::Tensor& gradient, const Qkv& qkv, const at::Tensor& output,
                          const at::Tensor& log_sum_exp, const AttentionMask& mask,
                          const at::Tensor& rng_state) {
  const auto& [q, k, v] = qkv;
  const at::Tensor& cu_seqlens = mask.cu_seqlens;
  const int64_t max_seqlen = max_seqlen_of(q, mask);
  const auto [dq, dk, dv] = at::_flash_attention_backward(
      as_thd(gradient), as_thd(q), as_thd(k), as_thd(v), as_thd(output),
      log_sum_exp.transpose(0, 1).flatten(1), cu_seqlens, cu_seqlens, max_seqlen, max_seqlen,
      /*dropout_p=*/0, /*is_causal=*/true, rng_state, rng_state);
  const auto headed = [&](const at::Tensor& tokens) {
    return tokens.unflatten(0, {-1, gradient.size(2)}).transpose(1, 2);
  };
  return {headed(dq), headed(dk), headed(dv)};
}

// The reference's scores would take gigabytes, so it runs on about 64 sampled queries. Only those
// get a gradient, which makes its backward exact for all the keys and values too.
bool matches_reference(AttentionBackend backend, const Qkv& like, GqaHeads heads,
                       const AttentionMask& mask) {
  RandomOperands random(std::get<0>(like).device());
  const Qkv qkv = std::apply([&](const auto&... each) { return Qkv{random.like(each)...}; }, like);
  const auto& [q, k, v] = qkv;
  AttentionMask sampled = mask;
  const at::Tensor& rows = sampled.rows =
      at::arange(q.size(2) - 1, -1, -(q.size(2) / 64 | 1), q.options().dtype(at::kLong));
  const Qkv few{q.index_select(2, rows), k, v};
  const AttentionOutput expected = reference_attention(few, heads, sampled);
  const at::Tensor of_few = random.like(expected.output);
  const auto [dq, dk, dv] =
      reference_attention_backward(by_head(of_few, heads), few, heads, expected, sampled);

  const AttentionOutput actual = gpu_attention(backend, qkv, mask);
  const at::Tensor of_all = of_few.new_zeros(actual.output.sizes()).index_copy_(1, rows, of_few);
  const auto [its_dq, its_dk, its_dv] =
      gpu_attention_backward(backend, by_head(of_all, heads), qkv, heads, actual, mask);
  const at::Tensor sums = actual.log_sum_exp.index_select(2, rows).sub_(expected.log_sum_exp);
  return is_close(actual.output.index_select(1, rows), expected.output, kAttentionTolerance) &&
         TensorNorms(sums).largest <= kAttentionTolerance &&
         is_close(its_dq.index_select(2, rows), dq, kAttentionTolerance) &&
         is_close(its_dk, dk, kAttentionTolerance) && is_close(its_dv, dv, kAttentionTolerance);
}

// cuDNN compiles a kernel for each shape, so each is checked. Its backward is not deterministic.
bool may_use_cudnn(Kernels kernels, const Qkv& qkv, GqaHeads heads, const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  const bool is_wanted =
      kernels.attention() == AttentionBackend::cudnn ||
      (kernels.attention() == AttentionBackend::automatic &&
       prefers_cudnn(gpu_capability(q.device().index()), cudnn_version(), heads.size));
  if (!is_wanted || mask.cu_seqlens.defined() || kernels.shapes_vary() ||
      at::globalContext().deterministicAlgorithms() || !supports_cudnn(mask.is_causal, k.size(2))) {
    return false;
  }
  return is_verified(kernels, kCudnnAttention, signature_of({&q, &k, &v}, {mask.is_causal ? 1 : 0}),
                     [&] { return matches_reference(AttentionBackend::cudnn, qkv, heads, mask); });
}

// FlashAttention also picks its kernel by the lengths. Where those vary from call to call, two are
// checked for all: one of whole tiles, and one with a partial tile.
bool may_use_flash(Kernels kernels, const Qkv& qkv, GqaHeads heads, const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  if (!supports_flash(gpu_capability(q.device().index()), heads.size)) return false;
  const auto matches = [&](const Qkv& like) {
    return matches_reference(AttentionBackend::flash, like, heads, mask);
  };
  KernelVerifier::Shapes options{mask.is_causal ? 1 : 0, mask.cu_seqlens.defined() ? 1 : 0,
                                 at::globalContext().deterministicAlgorithms() ? 1 : 0};
  if (!kernels.shapes_vary() || mask.cu_seqlens.defined())
    return is_verified(kernels, kFlashAttention, signature_of({&q, &k, &v}, options),
                       [&] { return matches(qkv); });
  options.insert(options.end(), {heads.queries, heads.keys, heads.size});
  return is_verified(kernels, kFlashAttention, options, [&] {
    const at::Tensor packed = q.new_empty({1, 256, (heads.queries + 2 * heads.keys) * heads.size});
    return matches(split_qkv(packed, heads)) && matches(split_qkv(packed.narrow(1, 0, 200), heads));
  });
}

}  // namespace

bool gpu_fuses_attention(Kernels kernels, const at::Tensor& any, GqaHeads heads, int64_t length) {
  return kernels.fuses_attention() && any.is_cuda() && any.scalar_type() == at::kBFloat16 &&
         supports_gpu_attention(heads.size, length);
}

AttentionBackend gpu_attention_backend(Kernels kernels, const Qkv& qkv, GqaHeads heads,
                                       const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  if (!gpu_fuses_attention(kernels, q, heads, std::min(q.size(2), k.size(2))))
    return AttentionBackend::reference;
  if (may_use_cudnn(kernels, qkv, heads, mask)) return AttentionBackend::cudnn;
  return may_use_flash(kernels, qkv, heads, mask) ? AttentionBackend::flash
                                                  : AttentionBackend::reference;
}

AttentionOutput gpu_attention(AttentionBackend backend, const Qkv& qkv, const AttentionMask& mask) {
  if (mask.cu_seqlens.defined()) return flash_varlen_forward(qkv, mask);
  const auto& [q, k, v] = qkv;
  if (backend == AttentionBackend::cudnn) {
    const auto result = at::_scaled_dot_product_cudnn_attention(q, k, v, /*attn_bias=*/std::nullopt,
                                                                /*compute_log_sumexp=*/true,
                                                                /*dropout_p=*/0, mask.is_causal);
    return {by_token(std::get<0>(result)), std::get<1>(result).flatten(2)};
  }
  const auto result =
      at::_scaled_dot_product_flash_attention(q, k, v, /*dropout_p=*/0, mask.is_causal);
  return {by_token(std::get<0>(result)), std::get<1>(result)};
}

Qkv gpu_attention_backward(AttentionBackend backend, const at::Tensor& gradient, const Qkv& qkv,
                           GqaHeads heads, const AttentionOutput& attended,
                           const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  const at::Tensor output = by_head(attended.output, heads);
  // Both back ends take dropout's seed and offset, but read them only with dropout.
  const bool is_cudnn = backend == AttentionBackend::cudnn;
  const at::Tensor rng_state = q.new_empty({2}, is_cudnn ? at::kLong : at::kUInt64);
  if (mask.cu_seqlens.defined())
    return flash_varlen_backward(gradient, qkv, output, attended.log_sum_exp, mask, rng_state);
  if (is_cudnn) {
    return at::_scaled_dot_product_cudnn_attention_backward(
        gradient, q, k, v, output, attended.log_sum_exp.unsqueeze(-1), rng_state, rng_state,
        /*attn_bias=*/{}, /*cum_seq_q=*/{}, /*cum_seq_k=*/{}, q.size(2), k.size(2), /*dropout_p=*/0,
        mask.is_causal);
  }
  return at::_scaled_dot_product_flash_attention_backward(
      gradient, q, k, v, output, attended.log_sum_exp, /*cum_seq_q=*/{}, /*cum_seq_k=*/{},
      q.size(2), k.size(2), /*dropout_p=*/0, mask.is_causal, rng_state, rng_state);
}

}  // namespace braid
