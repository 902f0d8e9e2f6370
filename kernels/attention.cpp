#include "kernels/attention.h"

#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>

#include <tuple>

#include "kernels/cpu/attention.h"
#include "kernels/gpu_attention.h"
#include "kernels/meter.h"
#include "kernels/ragged_attention.h"

namespace braid {
namespace {

bool fuses_on_cpu(Kernels kernels, const at::Tensor& any) {
  return kernels.fuses_attention() && any.is_cpu();
}

bool takes_panels(Kernels kernels, const at::Tensor& packed, Heads heads) {
  return fuses_on_cpu(kernels, packed) && kernels.has_cpu_tiles() &&
         cpu::takes_attention(packed, heads);
}

Attended attend_by_head(Kernels kernels, const Qkv& qkv, Heads heads, const AttentionMask& mask) {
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

Qkv headed_gradients(Kernels kernels, const at::Tensor& dy, const Qkv& qkv, Heads heads,
                     const Attended& attended, const AttentionMask& mask) {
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

Attended attend(Kernels kernels, const at::Tensor& packed, Heads heads,
                const at::Tensor& documents) {
  if (takes_panels(kernels, packed, heads)) return cpu::attention(packed, heads, documents);
  if (fuses_on_cpu(kernels, packed) && documents.defined())
    return ragged_attention(packed, heads, documents);
  return attend_by_head(kernels, unpack_heads(packed, heads), heads, {true, documents});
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

Attended attention_forward(Kernels kernels, const at::Tensor& packed, Heads heads,
                           const at::Tensor& documents) {
  const Timed timed(kernels, Category::attention);
  Attended attended = attend(kernels, packed, heads, documents);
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
  if (takes_panels(kernels, packed, heads)) {
    return cpu::attention_backward(gradient, packed, heads, attended, documents);
  }
  if (fuses_on_cpu(kernels, packed) && documents.defined()) {
    return ragged_attention_backward(gradient, packed, heads, attended, documents);
  }
  return gradients_by_token(
      headed_gradients(kernels, by_head(gradient, heads), unpack_heads(packed, heads), heads,
                       attended, {true, documents}),
      packed.scalar_type());
}

Attended attend_across(Kernels kernels, const Crossing& crossing, Heads heads) {
  const Timed timed(kernels, Category::attention);
  timed.moves(crossing.queries, crossing.keys_and_values, crossing.queries);
  timed.computes(forward_flops(crossing));
  return attend_by_head(kernels, heads_of(crossing, heads), heads, {false});
}

QkvGradients attend_across_backward(Kernels kernels, const at::Tensor& gradient,
                                    const Crossing& crossing, Heads heads,
                                    const Attended& attended) {
  const Timed timed(kernels, Category::attention);
  timed.moves(gradient, attended.output, crossing.queries, crossing.queries,
              crossing.keys_and_values, crossing.keys_and_values);
  timed.computes(2 * forward_flops(crossing));
  const Attended dense{attended.output.contiguous(), attended.log_sum_exp.contiguous()};
  return gradients_by_token(headed_gradients(kernels, by_head(gradient.contiguous(), heads),
                                             heads_of(crossing, heads), heads, dense, {false}),
                            gradient.scalar_type());
}

}  // namespace braid
