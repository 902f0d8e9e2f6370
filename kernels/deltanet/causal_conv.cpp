#include "kernels/deltanet/causal_conv.h"

#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>
#include <ATen/ops/stack.h>

#include "kernels/operands.h"
#include "kernels/profiler.h"
#include "utils/integers.h"

namespace braid {
namespace {

// Float [taps, channels], by how far back each tap reaches.
at::Tensor taps_by_reach(const at::Tensor& weight) {
  return weight.squeeze(1).t().flip(0).to(at::kFloat).contiguous();
}

at::Tensor as_weight(const at::Tensor& by_reach) { return by_reach.flip(0).t().unsqueeze(1); }

class ReferenceConv {
 public:
  explicit ReferenceConv(const CausalConvArgs& args) : args_(args) {
    const at::Tensor& input = args.input;
    extended_ = input.new_zeros({input.size(0), before_ + length_, input.size(2)}, at::kFloat);
    if (args.history.defined()) extended_.narrow(1, 0, before_).copy_(args.history);
    shifted(extended_, 0).copy_(input);
  }

  at::Tensor sum() const {
    at::Tensor total = shifted(extended_, 0).mul(weight_[0]);
    for (int64_t back = 1; back <= before_; ++back)
      total.addcmul_(shifted(extended_, back).mul(sees(back)), weight_[back]);
    return total;
  }

  CausalConvGradients backward(const at::Tensor& gradient, const at::Tensor& of_input) const {
    const at::Tensor of_sum = at::silu_backward(gradient.to(at::kFloat), sum());
    const at::Tensor of_extended = extended_.new_zeros(extended_.sizes());
    std::vector<at::Tensor> of_taps;
    for (int64_t back = 0; back <= before_; ++back) {
      const at::Tensor seen = of_sum.mul(sees(back));
      shifted(of_extended, back).addcmul_(seen, weight_[back]);
      of_taps.push_back(seen.mul(shifted(extended_, back)).flatten(0, 1).sum(0));
    }
    of_input.copy_(shifted(of_extended, 0));
    const at::Tensor of_history = of_extended.narrow(1, 0, before_).to(gradient.scalar_type());
    return {as_weight(at::stack(of_taps)), args_.history.defined() ? of_history : at::Tensor()};
  }

 private:
  at::Tensor shifted(const at::Tensor& extended, int64_t back) const {
    return extended.narrow(1, before_ - back, length_);
  }
  at::Tensor sees(int64_t back) const { return args_.positions.view({-1, length_, 1}).ge(back); }

  const CausalConvArgs& args_;
  int64_t before_ = args_.taps() - 1;
  int64_t length_ = args_.input.size(1);
  at::Tensor weight_ = taps_by_reach(args_.weight);
  at::Tensor extended_;  // the history, and then the input
};

// A dimension of size 1 may have any stride.
int64_t token_stride(const at::Tensor& rows) { return rows.stride(rows.size(1) > 1 ? 1 : 0); }

fused::ConvOperands conv_operands(const CausalConvArgs& args, const at::Tensor& taps) {
  return {strided_elements(args.input), elements(args.history),
          pointer<float>(taps),         pointer<int64_t>(args.positions),
          token_stride(args.input),     static_cast<int>(args.input.size(1)),
          width_of(args.input),         static_cast<int>(args.taps())};
}

CausalConvGradients fused_conv_backward(Kernels kernels, const at::Tensor& gradient,
                                        const CausalConvArgs& args, const at::Tensor& of_input) {
  constexpr int kDepth = 32;
  constexpr int kSpan = 1024;
  const at::Tensor taps = taps_by_reach(args.weight);
  const fused::ConvOperands in = conv_operands(args, taps);
  const int64_t group = std::gcd(std::gcd(in.input_stride, token_stride(of_input)), in.width);
  const fused::Strips strips{rows_of(gradient), in.width, kDepth, std::min(in.width, kSpan)};
  const at::Tensor sums = taps.new_zeros({strips.count(), in.taps, in.width});
  launch(kernels, fused::CausalConvWgrad{in, strips, elements(gradient), pointer<float>(sums)},
         {strips.count() * strips.teams_across(), strips.span, kDepth, group},
         {gradient, args.input, args.history});

  const bool has_history = args.history.defined();
  const at::Tensor of_history =
      has_history ? gradient.new_empty(args.history.sizes()) : at::Tensor();
  launch(kernels,
         fused::CausalConvDgrad{in, elements(gradient), strided_elements(of_input),
                                elements(of_history), token_stride(of_input)},
         {.rows = strips.rows + (has_history ? rows_of(of_history) : 0),
          .width = in.width,
          .group = group},
         {gradient, of_input});
  return {as_weight(sums.sum(0)), of_history};
}

}  // namespace

at::Tensor causal_conv(Kernels kernels, const CausalConvArgs& args) {
  const ProfileScope scope(kernels, OpKind::activation);
  scope.add_tensors(args.input, args.input);
  if (!kernels.is_fused())
    return at::silu(ReferenceConv(args).sum()).to(args.input.scalar_type()).contiguous();
  const at::Tensor taps = taps_by_reach(args.weight);
  const fused::ConvOperands in = conv_operands(args, taps);
  at::Tensor output = args.input.new_empty(args.input.sizes());
  launch(kernels, fused::CausalConv{in, elements(output)},
         {.rows = rows_of(output), .width = in.width, .group = std::gcd(in.input_stride, in.width)},
         {output, args.input, args.history});
  return output;
}

CausalConvGradients causal_conv_backward(Kernels kernels, const at::Tensor& gradient,
                                         const CausalConvArgs& args, const at::Tensor& of_input) {
  const ProfileScope scope(kernels, OpKind::activation);
  scope.add_tensors(gradient, args.input, of_input);
  return kernels.is_fused() ? fused_conv_backward(kernels, gradient, args, of_input)
                            : ReferenceConv(args).backward(gradient, of_input);
}

}  // namespace braid
