#include "runtime/model/mlp.h"

#include "parallel/tensor/linear.h"

namespace braid {
namespace {

// Each tensor rank has its share of the inner width.
class DenseMlp final : public Mlp {
 public:
  DenseMlp(const DenseMlpSpec& spec, Activation activation, const LayerContext& context)
      : up_(spec.up, context),
        down_(spec.down, context),
        activation_(activation),
        kernels_(context.kernels) {}

  Outlet input_outlet() const override { return up_.input_outlet(); }
  Outlet gradient_outlet() const override { return down_.gradient_outlet(); }

  Saved expand(const at::Tensor& input, const Batch& /*batch*/) const override {
    return {input, up_.forward(input, activation_, down_.input_outlet())};
  }

  at::Tensor contract(const Saved& saved, const at::Tensor& residual,
                      const Dropout& dropout) const override {
    return down_.add_forward(saved.inner.after, residual, dropout);
  }

  at::Tensor backward(const at::Tensor& gradient, const Batch& /*batch*/,
                      Saved saved) const override {
    Activated& inner = saved.inner;
    if (!inner.after.defined())
      inner.after = activation_forward(kernels_, activation_, inner.before, down_.input_outlet());
    const at::Tensor inner_gradient =
        down_.backward(gradient, inner, activation_, up_.gradient_outlet());
    inner = {};
    return up_.backward(inner_gradient, saved.input);
  }

 private:
  ColumnLinear up_;
  RowLinear down_;
  Activation activation_;
  Kernels kernels_;
};

// It has no outlets, and so is never cast to FP8.
class ExpertMlp final : public Mlp {
 public:
  ExpertMlp(const std::string& layer, const MixtureSpec& spec, const LayerContext& context)
      : mixture_(layer, spec, context), kernels_(context.kernels) {}

  Saved expand(const at::Tensor& input, const Batch& batch) const override {
    const Mixture::Inner inner = mixture_.expand(input, batch);
    return {input, inner.values, inner.routed};
  }

  at::Tensor contract(const Saved& saved, const at::Tensor& residual,
                      const Dropout& dropout) const override {
    at::Tensor output = mixture_.contract({saved.routed, saved.inner}, saved.input);
    add_dropout(kernels_, residual, output, dropout);
    return output;
  }

  at::Tensor backward(const at::Tensor& gradient, const Batch& batch, Saved saved) const override {
    return mixture_.backward(gradient, saved.input, {saved.routed, std::move(saved.inner)}, batch);
  }

 private:
  Mixture mixture_;
  Kernels kernels_;
};

}  // namespace

std::unique_ptr<Mlp> Mlp::of(const Architecture& model, const BlockSpec& spec,
                             const LayerContext& context) {
  if (const auto* const mixture = std::get_if<MixtureSpec>(&spec.mlp))
    return std::make_unique<ExpertMlp>(spec.name, *mixture, context);
  return std::make_unique<DenseMlp>(std::get<DenseMlpSpec>(spec.mlp),
                                    model.gated ? Activation::swiglu : Activation::gelu, context);
}

}  // namespace braid
