#include "kernels/attention/varlen_attention.h"

#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/cat.h>

#include <array>

#include "kernels/attention/cpu_attention.h"

namespace braid {
namespace {

// The varlen (THD) layout: [tokens, heads, size].
at::Tensor as_thd(const at::Tensor& rows, GqaHeads heads) {
  return rows.flatten(0, 1).unflatten(1, {-1, heads.size});
}

std::vector<at::Tensor> split_thd(const at::Tensor& packed, GqaHeads heads) {
  return as_thd(packed, heads).split_with_sizes({heads.queries, heads.keys, heads.keys}, 1);
}

// As a batch of one, [1, heads, tokens, size], and back.
at::Tensor as_sample(const at::Tensor& tokens, Interval document) {
  return tokens.narrow(0, document.begin, document.size()).transpose(0, 1).unsqueeze(0);
}
at::Tensor as_tokens(const at::Tensor& sample) { return sample[0].transpose(0, 1); }

// Concatenates the documents' THD tensors as [samples, sequence, heads * size].
at::Tensor join_documents(const std::vector<at::Tensor>& documents, const at::Tensor& packed) {
  return at::cat(documents).contiguous().view({packed.size(0), packed.size(1), -1});
}

}  // namespace

AttentionOutput cpu_varlen_attention(const at::Tensor& packed, GqaHeads heads,
                                     const at::Tensor& cu_seqlens) {
  const std::vector<at::Tensor> qkv = split_thd(packed, heads);
  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> lses;
  for (const Interval document : cpu::document_ranges(packed, cu_seqlens)) {
    const auto [output, log_sum_exp] = at::_scaled_dot_product_flash_attention_for_cpu(
        as_sample(qkv[0], document), as_sample(qkv[1], document), as_sample(qkv[2], document),
        /*dropout_p=*/0, /*is_causal=*/true);
    outputs.push_back(as_tokens(output));
    lses.push_back(log_sum_exp[0]);
  }
  return {join_documents(outputs, packed),
          at::cat(lses, 1).unflatten(1, {packed.size(0), -1}).transpose(0, 1)};
}

QkvGradients cpu_varlen_attention_backward(const at::Tensor& gradient, const at::Tensor& packed,
                                           GqaHeads heads, const AttentionOutput& attended,
                                           const at::Tensor& cu_seqlens) {
  const std::vector<at::Tensor> qkv = split_thd(packed, heads);
  const at::Tensor dy = as_thd(gradient, heads);
  const at::Tensor output = as_thd(attended.output, heads);
  const at::Tensor log_sum_exp = attended.log_sum_exp.transpose(0, 1).flatten(1);
  std::array<std::vector<at::Tensor>, 3> parts;
  for (const Interval document : cpu::document_ranges(packed, cu_seqlens)) {
    const auto [dq, dk, dv] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
        as_sample(dy, document), as_sample(qkv[0], document), as_sample(qkv[1], document),
        as_sample(qkv[2], document), as_sample(output, document),
        log_sum_exp.narrow(1, document.begin, document.size()).unsqueeze(0), /*dropout_p=*/0,
        /*is_causal=*/true);
    parts[0].push_back(as_tokens(dq));
    parts[1].push_back(as_tokens(dk));
    parts[2].push_back(as_tokens(dv));
  }
  return {join_documents(parts[0], packed), join_documents(parts[1], packed),
          join_documents(parts[2], packed)};
}

}  // namespace braid
