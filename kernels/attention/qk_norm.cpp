#include "kernels/attention/qk_norm.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>

#include "kernels/attention/rotary_kernels.h"
#include "kernels/profiler.h"

namespace braid {
namespace {

int64_t normed_heads(const QkNormArgs& args) { return args.heads.queries + args.heads.keys; }

// The query and key heads of contiguous packed rows, as [rows, heads, size].
at::Tensor normed_part(const at::Tensor& packed, const QkNormArgs& args) {
  return packed.view({rows_of(packed), -1, args.heads.size}).narrow(1, 0, normed_heads(args));
}

// Float [heads, size].
at::Tensor weights_by_head(const QkNormArgs& args) {
  return at::cat({args.query_weight.expand({args.heads.queries, -1}),
                  args.key_weight.expand({args.heads.keys, -1})})
      .to(at::kFloat)
      .add(args.gain_offset);
}

fused::QkNormWeights fused_weights(const QkNormArgs& args) {
  return {elements(args.query_weight),          elements(args.key_weight),
          static_cast<int>(args.heads.queries), static_cast<int>(normed_heads(args)),
          static_cast<int>(args.heads.size),    args.gain_offset};
}

void reference_qk_norm(const at::Tensor& packed, const QkNormArgs& args, const QkNormSaved& saved) {
  const at::Tensor part = normed_part(packed, args);
  const at::Tensor x = saved.input.view(part.sizes()).copy_(part).to(at::kFloat);
  saved.rstd.copy_(x.square().mean(2).add_(args.eps).rsqrt_());
  const at::Tensor normed = x.mul(saved.rstd.unsqueeze(2)).mul_(weights_by_head(args));
  apply_rope(Kernels::reference(), normed.flatten(1), normed_heads(args), args.rope);
  part.copy_(normed);
}

// These two return the packed gradient, and add each head's gradient of its weight to `by_head`.
at::Tensor reference_qk_norm_backward(const QkvGradients& gradients, const QkNormSaved& saved,
                                      const QkNormArgs& args, const Epilogue& epilogue,
                                      const at::Tensor& by_head) {
  const auto& [queries, keys, values] = gradients;
  const at::Tensor joined = pack_qkv_gradients(
      Kernels::reference(), {queries.to(at::kFloat), keys.to(at::kFloat), values.to(at::kFloat)},
      args.rope);
  const at::Tensor dy = normed_part(joined, args);
  const at::Tensor rstd = saved.rstd.unsqueeze(2);
  const at::Tensor x_hat = saved.input.view(dy.sizes()).mul(rstd);
  normed_part(by_head, args)[0].add_(dy.mul(x_hat).sum(0));
  const at::Tensor weighted = dy.mul(weights_by_head(args));
  dy.copy_(weighted.sub(x_hat.mul(weighted.mul(x_hat).mean(2, true))).mul_(rstd));
  return reference_epilogue(joined, queries.scalar_type(), epilogue);
}

at::Tensor fused_qk_norm_backward(Kernels kernels, const QkvGradients& gradients,
                                  const QkNormSaved& saved, const QkNormArgs& args,
                                  const Epilogue& epilogue, const at::Tensor& by_head) {
  const auto& [queries, keys, values] = gradients;
  const FusedEpilogue to(kernels, epilogue,
                         {.like = queries,
                          .width = by_head.numel(),
                          .values = empty_unless_fp8(epilogue, queries, by_head.numel()),
                          .needs_whole_rows = true,
                          .totals = {by_head}});
  const at::Tensor slopes = at::empty_like(saved.rstd);
  const fused::QkNormRopeBackward kernel{packing_kernel(gradients, args.rope, to),
                                         fused_weights(args),
                                         elements(saved.input),
                                         pointer<float>(saved.rstd),
                                         pointer<float>(slopes),
                                         to.sums_for(by_head)};
  Grid grid = to.grid();
  grid.group = std::gcd(kernel.packing.half, kernel.packing.size);
  launch(kernels, kernel, grid,
         {queries, keys, values, saved.input, args.query_weight, args.key_weight, to.values()});
  return to.finish();
}

}  // namespace

QkNormSaved qk_norm_and_rope(Kernels kernels, const at::Tensor& packed, const QkNormArgs& args) {
  const int64_t rows = rows_of(packed);
  const int64_t heads = normed_heads(args);
  QkNormSaved saved{packed.new_empty({rows, heads * args.heads.size}),
                    packed.new_empty({rows, heads}, at::kFloat)};
  const ProfileScope scope(kernels, OpKind::norms);
  scope.add_tensors(saved.input, saved.input, saved.input);
  if (!kernels.is_fused()) {
    reference_qk_norm(packed, args, saved);
    return saved;
  }
  const fused::QkNormRope kernel{rope_kernel(packed, heads, args.rope), fused_weights(args),
                                 elements(saved.input), pointer<float>(saved.rstd),
                                 static_cast<float>(args.eps)};
  const int half = kernel.rope.half;
  launch(kernels, kernel,
         {.rows = rows,
          .width = heads * args.heads.size / 2,
          .group = std::gcd(half, kernel.rope.size)},
         {packed, saved.input, args.query_weight, args.key_weight});
  return saved;
}

at::Tensor qk_norm_and_rope_backward(Kernels kernels, const QkNormGradients& gradients,
                                     const QkNormSaved& saved, const QkNormArgs& args,
                                     const Epilogue& epilogue) {
  const ProfileScope scope(kernels, OpKind::norms);
  const GqaHeads heads = args.heads;
  const at::Tensor by_head =
      at::zeros({(heads.queries + 2 * heads.keys) * heads.size}, saved.rstd.options());
  at::Tensor packed =
      kernels.is_fused()
          ? fused_qk_norm_backward(kernels, gradients.qkv, saved, args, epilogue, by_head)
          : reference_qk_norm_backward(gradients.qkv, saved, args, epilogue, by_head);
  const at::Tensor terms = by_head.view({-1, heads.size});
  if (gradients.query_weight.defined())
    gradients.query_weight.add_(terms.narrow(0, 0, heads.queries).sum(0));
  if (gradients.key_weight.defined())
    gradients.key_weight.add_(terms.narrow(0, heads.queries, heads.keys).sum(0));
  scope.add_tensors(gradients.qkv.queries, gradients.qkv.keys, gradients.qkv.values, saved.input,
                    packed, transposed_copy(epilogue, packed));
  return packed;
}

}  // namespace braid
