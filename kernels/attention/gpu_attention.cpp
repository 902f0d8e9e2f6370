#include "kernels/attention/gpu_attention.h"

#include <ATen/Context.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_backward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>

#include "utils/gpu.h"

namespace braid {
namespace {

constexpr Candidate kCudnnAttention{"cuDNN's attention", "flash attention"};

// FlashAttention's own entry point, for what LibTorch's SDPA operations cannot say.
class FlashCall {
 public:
  FlashCall(const Qkv& qkv, const AttentionOp& op, const AttentionMask& mask)
      : samples_(std::get<0>(qkv).size(0)),
        cu_seqlens_(mask.cu_seqlens),
        query_cu_seqlens_(mask.query_cu_seqlens.defined() ? mask.query_cu_seqlens : cu_seqlens_),
        q_(laid_out(std::get<0>(qkv))),
        k_(laid_out(std::get<1>(qkv))),
        v_(laid_out(std::get<2>(qkv))),
        max_queries_(longest(std::get<0>(qkv), mask)),
        max_keys_(longest(std::get<1>(qkv), mask)),
        op_(op) {}

  static bool is_needed(const Qkv& qkv, const AttentionOp& op, const AttentionMask& mask) {
    const bool is_square = std::get<0>(qkv).size(2) == std::get<1>(qkv).size(2);
    return mask.is_causal && (mask.cu_seqlens.defined() || op.window > 0 || !is_square);
  }

  AttentionOutput forward() const {
    const auto if_varlen = [&](const at::Tensor& bounds) {
      return is_varlen() ? std::optional(bounds) : std::nullopt;
    };
    const auto result = at::_flash_attention_forward(
        q_, k_, v_, if_varlen(query_cu_seqlens_), if_varlen(cu_seqlens_), max_queries_, max_keys_,
        /*dropout_p=*/0, /*is_causal=*/true, /*return_debug_mask=*/false, op_.scale,
        keys_before_query(op_));
    const at::Tensor& sums = std::get<1>(result);
    return {by_token(headed(std::get<0>(result))),
            is_varlen() ? sums.unflatten(1, {samples_, -1}).transpose(0, 1) : sums};
  }

  // `output` is [samples, heads, sequence, size], like `gradient`.
  Qkv backward(const at::Tensor& gradient, const at::Tensor& output, const at::Tensor& log_sum_exp,
               const at::Tensor& rng_state) const {
    const auto [dq, dk, dv] = at::_flash_attention_backward(
        laid_out(gradient), q_, k_, v_, laid_out(output),
        is_varlen() ? log_sum_exp.transpose(0, 1).flatten(1) : log_sum_exp, query_cu_seqlens_,
        cu_seqlens_, max_queries_, max_keys_, /*dropout_p=*/0, /*is_causal=*/true, rng_state,
        rng_state, op_.scale, keys_before_query(op_));
    return {headed(dq), headed(dk), headed(dv)};
  }

 private:
  bool is_varlen() const { return cu_seqlens_.defined(); }

  // To [samples, sequence, heads, size], or for varlen (THD) [tokens, heads, size]; and back.
  at::Tensor laid_out(const at::Tensor& by_heads) const {
    return is_varlen() ? by_heads.transpose(1, 2).flatten(0, 1) : by_heads.transpose(1, 2);
  }
  at::Tensor headed(const at::Tensor& tokens) const {
    return (is_varlen() ? tokens.unflatten(0, {samples_, -1}) : tokens).transpose(1, 2);
  }

  // The grid has blocks for this many tokens of every document.
  static int64_t longest(const at::Tensor& by_heads, const AttentionMask& mask) {
    const bool is_bounded = mask.cu_seqlens.defined() && mask.max_seqlen > 0;
    return is_bounded ? std::min(mask.max_seqlen, by_heads.size(2)) : by_heads.size(2);
  }

  int64_t samples_;
  at::Tensor cu_seqlens_;
  at::Tensor query_cu_seqlens_;
  at::Tensor q_;
  at::Tensor k_;
  at::Tensor v_;
  int64_t max_queries_;
  int64_t max_keys_;
  AttentionOp op_;
};

// The reference's scores would take gigabytes, so it runs on about 64 sampled queries. Only those
// get a gradient, which makes its backward exact for all the keys and values too.
bool matches_reference(AttentionBackend backend, const Qkv& like, const AttentionOp& op,
                       const AttentionMask& mask) {
  RandomOperands random(std::get<0>(like).device());
  const Qkv qkv = std::apply([&](const auto&... each) { return Qkv{random.like(each)...}; }, like);
  const auto& [q, k, v] = qkv;
  AttentionMask sampled = mask;
  const at::Tensor rows =
      at::arange(q.size(2) - 1, -1, -(q.size(2) / 64 | 1), q.options().dtype(at::kLong));
  sampled.rows = rows.add(k.size(2) - q.size(2));
  const Qkv few{q.index_select(2, rows), k, v};
  const AttentionOutput expected = reference_attention(few, op, sampled);
  const at::Tensor of_few = random.like(expected.output);
  const auto [dq, dk, dv] =
      reference_attention_backward(by_value_head(of_few, op.heads), few, op, expected, sampled);

  const AttentionOutput actual = gpu_attention(backend, qkv, op, mask);
  const at::Tensor of_all = of_few.new_zeros(actual.output.sizes()).index_copy_(1, rows, of_few);
  const auto [its_dq, its_dk, its_dv] =
      gpu_attention_backward(backend, by_value_head(of_all, op.heads), qkv, op, actual, mask);
  const at::Tensor sums = actual.log_sum_exp.index_select(2, rows).sub_(expected.log_sum_exp);
  return is_close(actual.output.index_select(1, rows), expected.output, kAttentionTolerance) &&
         TensorNorms(sums).largest <= kAttentionTolerance &&
         is_close(its_dq.index_select(2, rows), dq, kAttentionTolerance) &&
         is_close(its_dk, dk, kAttentionTolerance) && is_close(its_dv, dv, kAttentionTolerance);
}

// FlashAttention has one head size, so zeros pad the narrower of the keys and the values.
struct EqualSizes {
  explicit EqualSizes(const AttentionOp& given) : op(given) {
    op.scale = given.score_scale();
    op.heads.size = op.heads.value_size = given.heads.widest();
  }

  at::Tensor pad(const at::Tensor& headed) const {
    const int64_t more = op.heads.size - headed.size(3);
    return more > 0 ? at::constant_pad_nd(headed.transpose(1, 2), {0, more}).transpose(1, 2)
                    : headed;
  }
  Qkv pad(const Qkv& qkv) const {
    return std::apply([&](const auto&... each) { return Qkv{pad(each)...}; }, qkv);
  }

  AttentionOp op;
};

// cuDNN compiles a kernel for each shape, so each is checked. Its backward is not deterministic.
bool may_use_cudnn(Kernels kernels, const Qkv& qkv, const AttentionOp& op,
                   const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  const bool is_wanted =
      kernels.attention() == AttentionBackend::cudnn ||
      (kernels.attention() == AttentionBackend::automatic &&
       prefers_cudnn(gpu_capability(q.device().index()), cudnn_version(), op.heads.widest()));
  if (!is_wanted || FlashCall::is_needed(qkv, op, mask) || kernels.shapes_vary() ||
      at::globalContext().deterministicAlgorithms() || !supports_cudnn(mask.is_causal, k.size(2))) {
    return false;
  }
  return is_verified(kernels, kCudnnAttention, signature_of({&q, &k, &v}, {mask.is_causal ? 1 : 0}),
                     [&] { return matches_reference(AttentionBackend::cudnn, qkv, op, mask); });
}

// FlashAttention also picks its kernel by the lengths. Where those vary from call to call, two are
// checked for all: one of whole tiles, and one with a partial tile.
bool may_use_flash(Kernels kernels, const Qkv& qkv, const AttentionOp& op,
                   const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  if (!supports_flash(gpu_capability(q.device().index()), op.heads.widest())) return false;
  const auto matches = [&](const Qkv& like) {
    return matches_reference(AttentionBackend::flash, like, op, mask);
  };
  KernelVerifier::Shapes options{mask.is_causal ? 1 : 0, mask.cu_seqlens.defined() ? 1 : 0,
                                 at::globalContext().deterministicAlgorithms() ? 1 : 0, op.window};
  if (!kernels.shapes_vary() || mask.cu_seqlens.defined())
    return is_verified(kernels, kFlashAttention, signature_of({&q, &k, &v}, options),
                       [&] { return matches(qkv); });
  const GqaHeads heads = op.heads;
  options.insert(options.end(), {heads.queries, heads.keys, heads.size, heads.value_size});
  return is_verified(kernels, kFlashAttention, options, [&] {
    const at::Tensor packed = q.new_empty(
        {1, 256, (heads.queries + heads.keys) * heads.size + heads.keys * heads.value_size});
    return matches(split_qkv(packed, op.heads)) &&
           matches(split_qkv(packed.narrow(1, 0, 200), op.heads));
  });
}

}  // namespace

bool gpu_fuses_attention(Kernels kernels, const at::Tensor& any, const AttentionOp& op,
                         int64_t length) {
  return kernels.fuses_attention() && any.is_cuda() && any.scalar_type() == at::kBFloat16 &&
         op.soft_cap == 0 && supports_gpu_attention(op.heads.widest(), length);
}

AttentionBackend gpu_attention_backend(Kernels kernels, const Qkv& qkv, const AttentionOp& op,
                                       const AttentionMask& mask) {
  const auto& [q, k, v] = qkv;
  if (!gpu_fuses_attention(kernels, q, op, std::min(q.size(2), k.size(2))))
    return AttentionBackend::reference;
  if (may_use_cudnn(kernels, qkv, op, mask)) return AttentionBackend::cudnn;
  return may_use_flash(kernels, qkv, op, mask) ? AttentionBackend::flash
                                               : AttentionBackend::reference;
}

AttentionOutput gpu_attention(AttentionBackend backend, const Qkv& qkv, const AttentionOp& op,
                              const AttentionMask& mask) {
  if (op.heads.value_size != op.heads.size) {
    const EqualSizes equal(op);
    const auto [output, log_sum_exp] = gpu_attention(backend, equal.pad(qkv), equal.op, mask);
    const at::Tensor values = by_head(output, equal.op.heads).narrow(3, 0, op.heads.value_size);
    return {by_token(values).contiguous(), log_sum_exp};
  }
  if (FlashCall::is_needed(qkv, op, mask)) return FlashCall(qkv, op, mask).forward();
  const auto& [q, k, v] = qkv;
  if (backend == AttentionBackend::cudnn) {
    const auto result = at::_scaled_dot_product_cudnn_attention(
        q, k, v, /*attn_bias=*/std::nullopt,
        /*compute_log_sumexp=*/true,
        /*dropout_p=*/0, mask.is_causal, /*return_debug_mask=*/false, op.scale);
    return {by_token(std::get<0>(result)), std::get<1>(result).flatten(2)};
  }
  const auto result = at::_scaled_dot_product_flash_attention(
      q, k, v, /*dropout_p=*/0, mask.is_causal, /*return_debug_mask=*/false, op.scale);
  return {by_token(std::get<0>(result)), std::get<1>(result)};
}

Qkv gpu_attention_backward(AttentionBackend backend, const at::Tensor& gradient, const Qkv& qkv,
                           const AttentionOp& op, const AttentionOutput& attended,
                           const AttentionMask& mask) {
  const at::Tensor output = by_value_head(attended.output, op.heads);
  if (const GqaHeads heads = op.heads; heads.value_size != heads.size) {
    const EqualSizes equal(op);
    const auto [dq, dk, dv] =
        gpu_attention_backward(backend, equal.pad(gradient), equal.pad(qkv), equal.op,
                               {by_token(equal.pad(output)), attended.log_sum_exp}, mask);
    return {dq.narrow(3, 0, heads.size), dk.narrow(3, 0, heads.size),
            dv.narrow(3, 0, heads.value_size)};
  }
  const auto& [q, k, v] = qkv;
  // Both back ends take dropout's seed and offset, but read them only with dropout.
  const bool is_cudnn = backend == AttentionBackend::cudnn;
  const at::Tensor rng_state = q.new_empty({2}, is_cudnn ? at::kLong : at::kUInt64);
  if (FlashCall::is_needed(qkv, op, mask))
    return FlashCall(qkv, op, mask).backward(gradient, output, attended.log_sum_exp, rng_state);
  if (is_cudnn) {
    return at::_scaled_dot_product_cudnn_attention_backward(
        gradient, q, k, v, output, attended.log_sum_exp.unsqueeze(-1), rng_state, rng_state,
        /*attn_bias=*/{}, /*cum_seq_q=*/{}, /*cum_seq_k=*/{}, q.size(2), k.size(2), /*dropout_p=*/0,
        mask.is_causal, op.scale);
  }
  return at::_scaled_dot_product_flash_attention_backward(
      gradient, q, k, v, output, attended.log_sum_exp, /*cum_seq_q=*/{}, /*cum_seq_k=*/{},
      q.size(2), k.size(2), /*dropout_p=*/0, mask.is_causal, rng_state, rng_state, op.scale);
}

}  // namespace braid
