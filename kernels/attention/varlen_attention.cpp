#include "kernels/attention/varlen_attention.h"

#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/cat.h>

#include "utils/integers.h"

namespace braid {
namespace {

// Tensors here are [tokens, heads, size], but log_sum_exp is [heads, tokens].
struct VarlenQkv {
  VarlenQkv(const at::Tensor& packed, GqaHeads heads, const at::Tensor& bounds)
      : cu_seqlens(bounds) {
    const auto parts =
        by_token(packed, heads).split_with_sizes({heads.queries, heads.keys, heads.keys}, 1);
    std::tie(q, k, v) = std::tie(parts[0], parts[1], parts[2]);
  }

  static at::Tensor by_token(const at::Tensor& rows, GqaHeads heads) {
    return rows.flatten(0, 1).unflatten(1, {-1, heads.size});
  }

  at::Tensor q;
  at::Tensor k;
  at::Tensor v;
  at::Tensor cu_seqlens;
};

std::vector<Interval> documents_on_host(const VarlenQkv& input) {
  const auto* const bounds = input.cu_seqlens.const_data_ptr<int32_t>();
  std::vector<Interval> documents(input.cu_seqlens.numel() - 1);
  for (size_t i = 0; i < documents.size(); ++i) documents[i] = {bounds[i], bounds[i + 1]};
  return documents;
}

// As a batch of one, [1, heads, tokens, size], and back.
at::Tensor as_sample(const at::Tensor& tokens, Interval document) {
  return tokens.narrow(0, document.begin, document.size()).transpose(0, 1).unsqueeze(0);
}
at::Tensor as_tokens(const at::Tensor& sample) { return sample[0].transpose(0, 1); }

AttentionOutput forward_by_document(const VarlenQkv& input) {
  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> lses;
  for (const Interval document : documents_on_host(input)) {
    const auto [output, log_sum_exp] = at::_scaled_dot_product_flash_attention_for_cpu(
        as_sample(input.q, document), as_sample(input.k, document), as_sample(input.v, document),
        /*dropout_p=*/0, /*is_causal=*/true);
    outputs.push_back(as_tokens(output));
    lses.push_back(log_sum_exp[0]);
  }
  return {at::cat(outputs), at::cat(lses, 1)};
}

Qkv backward_by_document(const at::Tensor& dy, const VarlenQkv& input,
                         const AttentionOutput& attended) {
  std::array<std::vector<at::Tensor>, 3> parts;
  for (const Interval document : documents_on_host(input)) {
    const auto [dq, dk, dv] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
        as_sample(dy, document), as_sample(input.q, document), as_sample(input.k, document),
        as_sample(input.v, document), as_sample(attended.output, document),
        attended.log_sum_exp.narrow(1, document.begin, document.size()).unsqueeze(0),
        /*dropout_p=*/0, /*is_causal=*/true);
    parts[0].push_back(as_tokens(dq));
    parts[1].push_back(as_tokens(dk));
    parts[2].push_back(as_tokens(dv));
  }
  return {at::cat(parts[0]), at::cat(parts[1]), at::cat(parts[2])};
}

}  // namespace

AttentionOutput cpu_varlen_attention(const at::Tensor& packed, GqaHeads heads,
                                     const at::Tensor& cu_seqlens) {
  const VarlenQkv input(packed, heads, cu_seqlens);
  AttentionOutput attended = forward_by_document(input);
  attended.output = attended.output.reshape({packed.size(0), packed.size(1), -1});
  attended.log_sum_exp = attended.log_sum_exp.unflatten(1, {packed.size(0), -1}).transpose(0, 1);
  return attended;
}

QkvGradients cpu_varlen_attention_backward(const at::Tensor& gradient, const at::Tensor& packed,
                                           GqaHeads heads, const AttentionOutput& attended,
                                           const at::Tensor& cu_seqlens) {
  const VarlenQkv input(packed, heads, cu_seqlens);
  const at::Tensor dy = VarlenQkv::by_token(gradient, heads);
  const AttentionOutput varlen{VarlenQkv::by_token(attended.output, heads),
                               attended.log_sum_exp.transpose(0, 1).flatten(1)};
  const auto [dq, dk, dv] = backward_by_document(dy, input, varlen);
  const auto rows = [&](const at::Tensor& tokens) {
    return tokens.contiguous().view({packed.size(0), packed.size(1), -1});
  };
  return {rows(dq), rows(dk), rows(dv)};
}

}  // namespace braid
