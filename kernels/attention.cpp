#include "kernels/attention.h"

#include <ATen/Context.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/bucketize.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/stack.h>

#include <cmath>
#include <limits>
#include <tuple>

#include "kernels/attention_sizes.h"
#include "kernels/cpu/attention.h"
#include "kernels/meter.h"
#include "kernels/ragged_attention.h"

namespace braid {
namespace {

enum class AttentionForm : uint8_t { reference, panels, ragged, tiled, cudnn, flash };

// What keeps a query from a key.
struct Mask {
  bool is_causal = true;
  at::Tensor documents;
};

bool can_fuse(Kernels kernels, const at::Tensor& any, Heads heads, int64_t length) {
  return kernels.is_fused() &&
         (!any.is_cuda() || gpu_fuses_attention(any.scalar_type(), heads.size, length));
}

// cuDNN compiles a kernel for each shape.
AttentionForm library_form(const at::Tensor& any, bool shapes_vary) {
  if (!any.is_cuda()) return AttentionForm::tiled;
  return shapes_vary || at::globalContext().deterministicAlgorithms() ? AttentionForm::flash
                                                                      : AttentionForm::cudnn;
}

AttentionForm attention_form(Kernels kernels, const at::Tensor& packed, Heads heads,
                             const at::Tensor& documents) {
  if (!can_fuse(kernels, packed, heads, packed.size(1))) return AttentionForm::reference;
  if (kernels.has_cpu_tiles() && cpu::takes_attention(packed, heads)) return AttentionForm::panels;
  return documents.defined() ? AttentionForm::ragged : library_form(packed, kernels.shapes_vary());
}

AttentionForm attention_form(Kernels kernels, const Crossing& crossing, Heads heads) {
  const int64_t length = std::min(crossing.queries.size(1), crossing.keys_and_values.size(1));
  return can_fuse(kernels, crossing.queries, heads, length)
             ? library_form(crossing.queries, crossing.shapes_vary)
             : AttentionForm::reference;
}

at::Tensor by_head(const at::Tensor& rows, Heads heads) {
  return rows.unflatten(2, {-1, heads.size}).transpose(1, 2);
}

at::Tensor by_token(const at::Tensor& headed) { return headed.transpose(1, 2).flatten(2); }

// One sample in float, as [keys, heads to a key, sequence, size], so that keys broadcast.
at::Tensor grouped(const at::Tensor& headed, int64_t sample, Heads heads) {
  return headed[sample].to(at::kFloat).unflatten(0, {heads.keys, -1});
}

double score_scale(Heads heads) { return 1 / std::sqrt(static_cast<double>(heads.size)); }

// Bool [sequence, sequence]: the keys that each query of one sample does not see. Undefined: none.
at::Tensor hidden_keys(const at::Tensor& queries, int64_t sample, const Mask& mask) {
  if (!mask.is_causal) return {};
  const at::Tensor& documents = mask.documents;
  const int64_t length = queries.size(2);
  at::Tensor future = at::ones({length, length}, queries.options().dtype(at::kBool)).triu_(1);
  if (!documents.defined()) return future;
  const at::Tensor tokens = at::arange(sample * length, (sample + 1) * length, documents.options());
  const at::Tensor owners = at::bucketize(tokens, documents, /*out_int32=*/true, /*right=*/true);
  return future.logical_or_(owners.unsqueeze(1).ne(owners));
}

at::Tensor visible_scores(const at::Tensor& queries, const at::Tensor& keys, Heads heads,
                          const at::Tensor& hidden) {
  at::Tensor scores = queries.matmul(keys.mT()).mul_(score_scale(heads));
  if (hidden.defined()) scores.masked_fill_(hidden, -std::numeric_limits<double>::infinity());
  return scores;
}

Attended reference_attention(const Qkv& qkv, Heads heads, const Mask& mask) {
  const auto& [q, k, v] = qkv;
  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> normalisers;
  for (int64_t i = 0; i < q.size(0); ++i) {
    const at::Tensor scores =
        visible_scores(grouped(q, i, heads), grouped(k, i, heads), heads, hidden_keys(q, i, mask));
    normalisers.push_back(scores.logsumexp(-1).flatten(0, 1));
    outputs.push_back(scores.softmax(-1).matmul(grouped(v, i, heads)).flatten(0, 1));
  }
  return {by_token(at::stack(outputs)).to(q.scalar_type()), at::stack(normalisers)};
}

Qkv reference_attention_backward(const at::Tensor& gradient, const Qkv& qkv, Heads heads,
                                 const Attended& attended, const Mask& mask) {
  const auto& [q, k, v] = qkv;
  const at::Tensor output = by_head(attended.output, heads);
  const at::Tensor log_sum_exp = attended.log_sum_exp.unsqueeze(-1);
  std::vector<at::Tensor> dq;
  std::vector<at::Tensor> dk;
  std::vector<at::Tensor> dv;
  for (int64_t i = 0; i < q.size(0); ++i) {
    const at::Tensor queries = grouped(q, i, heads);
    const at::Tensor keys = grouped(k, i, heads);
    const at::Tensor dy = grouped(gradient, i, heads);
    const at::Tensor shares = visible_scores(queries, keys, heads, hidden_keys(q, i, mask))
                                  .sub_(grouped(log_sum_exp, i, heads))
                                  .exp_();
    const at::Tensor pull = dy.matmul(grouped(v, i, heads).mT());
    const at::Tensor d_scores = pull.sub_(dy.mul(grouped(output, i, heads)).sum(-1, true))
                                    .mul_(shares)
                                    .mul_(score_scale(heads));
    dq.push_back(d_scores.matmul(keys).flatten(0, 1));
    dk.push_back(d_scores.mT().matmul(queries).sum(1));
    dv.push_back(shares.mT().matmul(dy).sum(1));
  }
  return {at::stack(dq), at::stack(dk), at::stack(dv)};
}

Qkv headed_gradients(AttentionForm form, const at::Tensor& dy, const Qkv& qkv, Heads heads,
                     const Attended& attended, const Mask& mask) {
  const auto& [q, k, v] = qkv;
  const at::Tensor output = by_head(attended.output, heads);
  if (form == AttentionForm::tiled) {
    return at::_scaled_dot_product_flash_attention_for_cpu_backward(
        dy, q, k, v, output, attended.log_sum_exp, /*dropout_p=*/0, mask.is_causal);
  }
  if (form == AttentionForm::cudnn) {
    return at::_scaled_dot_product_cudnn_attention_backward(
        dy, q, k, v, output, attended.log_sum_exp.unsqueeze(-1), attended.seed, attended.offset,
        /*attn_bias=*/{}, /*cum_seq_q=*/{}, /*cum_seq_k=*/{}, q.size(2), k.size(2), /*dropout_p=*/0,
        mask.is_causal);
  }
  if (form == AttentionForm::flash) {
    return at::_scaled_dot_product_flash_attention_backward(
        dy, q, k, v, output, attended.log_sum_exp, /*cum_seq_q=*/{}, /*cum_seq_k=*/{}, q.size(2),
        k.size(2), /*dropout_p=*/0, mask.is_causal, attended.seed, attended.offset);
  }
  return reference_attention_backward(dy, qkv, heads, attended, mask);
}

Attended attend_by_head(AttentionForm form, const Qkv& qkv, Heads heads, const Mask& mask) {
  const auto& [q, k, v] = qkv;
  if (form == AttentionForm::tiled) {
    const auto [output, log_sum_exp] =
        at::_scaled_dot_product_flash_attention_for_cpu(q, k, v, /*dropout_p=*/0, mask.is_causal);
    return {by_token(output), log_sum_exp};
  }
  if (form == AttentionForm::cudnn) {
    const auto result = at::_scaled_dot_product_cudnn_attention(q, k, v, /*attn_bias=*/std::nullopt,
                                                                /*compute_log_sumexp=*/true,
                                                                /*dropout_p=*/0, mask.is_causal);
    return {by_token(std::get<0>(result)), std::get<1>(result).flatten(2), std::get<6>(result),
            std::get<7>(result)};
  }
  if (form == AttentionForm::flash) {
    const auto result =
        at::_scaled_dot_product_flash_attention(q, k, v, /*dropout_p=*/0, mask.is_causal);
    return {by_token(std::get<0>(result)), std::get<1>(result), std::get<6>(result),
            std::get<7>(result)};
  }
  return reference_attention(qkv, heads, mask);
}

Attended attend(AttentionForm form, const at::Tensor& packed, Heads heads,
                const at::Tensor& documents) {
  if (form == AttentionForm::panels) return cpu::attention(packed, heads, documents);
  if (form == AttentionForm::ragged) return ragged_attention(packed, heads, documents);
  return attend_by_head(form, unpack_heads(packed, heads), heads, {true, documents});
}

QkvGradients gradients_by_token(const Qkv& headed, at::ScalarType dtype) {
  const auto rows = [&](const at::Tensor& part) { return by_token(part).to(dtype).contiguous(); };
  return {rows(std::get<0>(headed)), rows(std::get<1>(headed)), rows(std::get<2>(headed))};
}

Qkv heads_of(const Crossing& crossing, Heads heads) {
  const auto halves = by_head(crossing.keys_and_values, heads).chunk(2, 1);
  return {by_head(crossing.queries, heads), halves[0], halves[1]};
}

double forward_flops(const Crossing& crossing) {
  return 4 * static_cast<double>(crossing.queries.numel() * crossing.keys_and_values.size(1));
}

// Two products over half of the square, as if no document were isolated.
double forward_flops(const at::Tensor& output) {
  return 2 * static_cast<double>(output.numel()) * static_cast<double>(output.size(1));
}

}  // namespace

Qkv unpack_heads(const at::Tensor& packed, Heads heads) {
  const auto parts =
      by_head(packed, heads).split_with_sizes({heads.queries, heads.keys, heads.keys}, 1);
  return {parts[0], parts[1], parts[2]};
}

bool gpu_fuses_attention(at::ScalarType dtype, int64_t head_size, int64_t sequence_length) {
  return dtype == at::kBFloat16 && suits_gpu_attention(head_size, sequence_length);
}

Attended attention_forward(Kernels kernels, const at::Tensor& packed, Heads heads,
                           const at::Tensor& documents) {
  const Timed timed(kernels, Category::attention);
  Attended attended =
      attend(attention_form(kernels, packed, heads, documents), packed, heads, documents);
  timed.moves(packed, attended.output);
  timed.computes(forward_flops(attended.output));
  return attended;
}

QkvGradients attention_backward(Kernels kernels, const at::Tensor& gradient,
                                const at::Tensor& packed, Heads heads, const Attended& attended,
                                const at::Tensor& documents) {
  const Timed timed(kernels, Category::attention);
  timed.moves(gradient, attended.output, packed, packed);
  timed.computes(2 * forward_flops(attended.output));
  const AttentionForm form = attention_form(kernels, packed, heads, documents);
  if (form == AttentionForm::panels) {
    return cpu::attention_backward(gradient, packed, heads, attended, documents);
  }
  if (form == AttentionForm::ragged) {
    return ragged_attention_backward(gradient, packed, heads, attended, documents);
  }
  return gradients_by_token(
      headed_gradients(form, by_head(gradient, heads), unpack_heads(packed, heads), heads, attended,
                       {true, documents}),
      packed.scalar_type());
}

Attended attend_across(Kernels kernels, const Crossing& crossing, Heads heads) {
  const Timed timed(kernels, Category::attention);
  timed.moves(crossing.queries, crossing.keys_and_values, crossing.queries);
  timed.computes(forward_flops(crossing));
  return attend_by_head(attention_form(kernels, crossing, heads), heads_of(crossing, heads), heads,
                        {false});
}

QkvGradients attend_across_backward(Kernels kernels, const at::Tensor& gradient,
                                    const Crossing& crossing, Heads heads,
                                    const Attended& attended) {
  const Timed timed(kernels, Category::attention);
  timed.moves(gradient, attended.output, crossing.queries, crossing.queries,
              crossing.keys_and_values, crossing.keys_and_values);
  timed.computes(2 * forward_flops(crossing));
  const Attended dense{attended.output.contiguous(), attended.log_sum_exp.contiguous(),
                       attended.seed, attended.offset};
  return gradients_by_token(headed_gradients(attention_form(kernels, crossing, heads),
                                             by_head(gradient.contiguous(), heads),
                                             heads_of(crossing, heads), heads, dense, {false}),
                            gradient.scalar_type());
}

}  // namespace braid
