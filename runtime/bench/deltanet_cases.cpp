#include <ATen/ops/arange.h>

#include "kernels/attention/rotary.h"
#include "kernels/deltanet/causal_conv.h"
#include "kernels/deltanet/delta_rule.h"
#include "kernels/deltanet/gated_norm.h"
#include "runtime/bench/kernel_cases.h"
#include "utils/box.h"

namespace braid {

std::vector<KernelCase> deltanet_cases(const KernelSizes& sizes, at::Device device) {
  using Operands = KernelCase::Tensors;
  const int64_t size = std::min(sizes.heads.size, kMaxDeltaHeadSize);
  const DeltaHeads heads{sizes.heads.keys, sizes.heads.queries, size, size};
  const auto by_token = [&](int64_t width) {
    return Shape{sizes.samples, sizes.sequence_length, width};
  };
  const Shape qkv = by_token(heads.qkv_width());
  const Shape values{sizes.tokens(), heads.value_width()};
  const at::Tensor positions =
      at::arange(sizes.sequence_length, at::device(device).dtype(at::kLong)).repeat(sizes.samples);
  const RopeArgs rope{
      rotary_table(sizes.sequence_length, std::vector(divide_up(size, 4), 0.01), 1, device),
      positions, size};
  return {{"delta rule, both passes",
           {qkv, by_token(heads.value_width()), by_token(heads.values), by_token(heads.values)},
           [heads](Kernels k, const Operands& x) {
             const DeltaRuleInput input{heads, x[0], x[2].add(3).sigmoid_(), x[3].sigmoid()};
             const DeltaRuleGradients of = delta_rule_backward(k, x[1], input);
             return Operands{delta_rule(k, input).output, of.qkv, of.log_decay, of.beta};
           },
           {at::kFloat, at::kFloat}},
          {"causal convolution, both passes",
           {qkv, qkv, qkv, {heads.qkv_width(), 1, 4}},
           [positions](Kernels k, const Operands& x) {
             const CausalConvArgs args{x[0], x[3], positions};
             return Operands{causal_conv(k, args), causal_conv_backward(k, x[1], args, x[2]).weight,
                             x[2]};
           }},
          {"gated norm, both passes",
           {values, values, values, values, {size}},
           [](Kernels k, const Operands& x) {
             const GatedNormArgs args{x[0], x[1], x[4], 1e-5};
             return Operands{gated_norm(k, args), gated_norm_backward(k, x[2], args, x[3]), x[2],
                             x[3]};
           }},
          {"rotate interleaved",
           {{sizes.tokens(), heads.values * rope.head_size()}},
           [rope](Kernels k, const Operands& x) {
             rotate_tails(k, x[0], rope, /*interleaves=*/true);
             return x;
           }}};
}

}  // namespace braid
