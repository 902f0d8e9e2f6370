#include "runtime/model/mlp.h"

namespace braid {
namespace {

// Tensor ranks split the inner width.
class DenseMlp final : public Mlp {
 public:
  DenseMlp(const DenseMlpSpec& spec, Activation activation, const LayerContext& context)
      : up_(spec.up, context),
        down_(spec.down, context),
        activation_(activation),
        kernels_(context.kernels) {}

  Epilogue input_epilogue() const override { return up_.input_epilogue(); }
  Epilogue gradient_epilogue() const override { return down_.gradient_epilogue(); }
  bool needs_input() const override { return up_.needs_input(); }

  Saved forward_up(const at::Tensor& input, const Batch& batch) const override {
    LinearSaved up;
    const auto [pre_act, post_act] =
        up_.forward(input, batch, up, activation_, down_.input_epilogue());
    return {up, pre_act, {post_act}};
  }

  at::Tensor forward_down(Saved& saved, const Batch& batch, const at::Tensor& residual,
                          const Dropout& dropout) const override {
    const at::Tensor input = std::exchange(saved.down.input, {});
    return residual.defined() ? down_.add_forward(input, batch, saved.down, residual, dropout)
                              : down_.forward(input, batch, saved.down);
  }

  at::Tensor backward(const at::Tensor& gradient, const Batch& batch, Saved saved) const override {
    if (!saved.down.input.defined() && down_.needs_input())
      saved.down.input =
          activation_forward(kernels_, activation_, saved.pre_act, down_.input_epilogue());
    const at::Tensor inner_gradient =
        down_.backward(gradient, batch, std::exchange(saved.down, {}), activation_,
                       std::exchange(saved.pre_act, {}), up_.gradient_epilogue());
    return up_.backward(inner_gradient, batch, saved.up);
  }

 private:
  LoraColumnLinear up_;
  LoraRowLinear down_;
  Activation activation_;
  Kernels kernels_;
};

// It has no epilogues: in FP8 its GEMMs cast their own operands.
class MoEMlp final : public Mlp {
 public:
  MoEMlp(const std::string& layer, const MoESpec& spec, const LayerContext& context)
      : moe_(layer, spec, context), kernels_(context.kernels) {}

  Saved forward_up(const at::Tensor& input, const Batch& batch) const override {
    const MoELayer::Inner inner = moe_.forward_up(input, batch);
    return {{input}, inner.values.pre_act, {inner.values.post_act}, inner.routed, inner.shared};
  }

  at::Tensor forward_down(Saved& saved, const Batch& batch, const at::Tensor& residual,
                          const Dropout& dropout) const override {
    at::Tensor output = moe_.forward_down(
        {saved.routed, {saved.pre_act, saved.down.input}, saved.shared}, saved.up.input, batch);
    if (residual.defined()) add_dropout(kernels_, residual, output, dropout);
    return output;
  }

  at::Tensor backward(const at::Tensor& gradient, const Batch& batch, Saved saved) const override {
    return moe_.backward(gradient, saved.up.input,
                         {saved.routed,
                          {std::move(saved.pre_act), std::move(saved.down.input)},
                          std::move(saved.shared)},
                         batch);
  }

 private:
  MoELayer moe_;
  Kernels kernels_;
};

}  // namespace

std::unique_ptr<Mlp> Mlp::of(const Architecture& model, const BlockSpec& spec,
                             const LayerContext& context) {
  if (const auto* const moe = std::get_if<MoESpec>(&spec.mlp))
    return std::make_unique<MoEMlp>(spec.name, *moe, context);
  return std::make_unique<DenseMlp>(std::get<DenseMlpSpec>(spec.mlp), model.traits.activation,
                                    context);
}

}  // namespace braid
