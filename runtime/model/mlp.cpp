#include "runtime/model/mlp.h"

#include "parallel/tensor/linear.h"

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

  Saved forward_up(const at::Tensor& input, const Batch& /*batch*/) const override {
    return {input, up_.forward(input, activation_, down_.input_epilogue())};
  }

  at::Tensor forward_down(Saved& saved, const at::Tensor& residual,
                          const Dropout& dropout) const override {
    const at::Tensor input =
        std::exchange(saved.inner.post_act, down_.to_save(saved.inner.post_act));
    return down_.add_forward(input, residual, dropout);
  }

  at::Tensor backward(const at::Tensor& gradient, const Batch& /*batch*/,
                      Saved saved) const override {
    ActivationPair& inner = saved.inner;
    if (!inner.post_act.defined())
      inner.post_act =
          activation_forward(kernels_, activation_, inner.pre_act, down_.input_epilogue());
    const at::Tensor inner_gradient =
        down_.backward(gradient, inner, activation_, up_.gradient_epilogue());
    inner = {};
    return up_.backward(inner_gradient, saved.input);
  }

 private:
  ColumnParallelLinear up_;
  RowParallelLinear down_;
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
    return {input, inner.values, inner.routed};
  }

  at::Tensor forward_down(Saved& saved, const at::Tensor& residual,
                          const Dropout& dropout) const override {
    at::Tensor output = moe_.forward_down({saved.routed, saved.inner}, saved.input);
    add_dropout(kernels_, residual, output, dropout);
    return output;
  }

  at::Tensor backward(const at::Tensor& gradient, const Batch& batch, Saved saved) const override {
    return moe_.backward(gradient, saved.input, {saved.routed, std::move(saved.inner)}, batch);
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
  return std::make_unique<DenseMlp>(std::get<DenseMlpSpec>(spec.mlp),
                                    model.gated ? Activation::swiglu : Activation::gelu, context);
}

}  // namespace braid
