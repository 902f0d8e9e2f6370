#include "runtime/model/transformer.h"

#include "parallel/tensor/vocab_parallel.h"
#include "runtime/model/block.h"
#include "runtime/model/embedding.h"
#include "runtime/model/losses/losses.h"
#include "utils/autograd.h"

namespace braid {
namespace {

// The final norm, LM head and loss. The loss must be backward's root: forward computes the
// gradients, for a root gradient of 1.
class HeadLayer final : public Layer {
 public:
  HeadLayer(const Architecture& model, const HeadSpec& spec, const LossConfig& loss,
            const LayerContext& context)
      : norm_(spec.norm, model, context),
        cross_entropy_(spec.output, context, model.logit_soft_cap),
        loss_(make_loss(loss)) {}

  at::Tensor forward(const at::Tensor& input, const Batch& batch) override {
    Norm::Saved saved;
    const at::Tensor normed = norm_.forward(input.variable_data(), saved);
    const VocabParallelCrossEntropy::Result result =
        loss_ ? cross_entropy_.run(normed, batch, *loss_) : cross_entropy_.run(normed, batch);
    return attach_backward(input, result.loss, [this, result, saved](const at::Tensor& /*one*/) {
      return norm_.backward(result.input_gradient, {}, saved);
    });
  }

 private:
  Norm norm_;
  VocabParallelCrossEntropy cross_entropy_;
  std::shared_ptr<const Loss> loss_;  // null: next-token
};

}  // namespace

std::vector<LayerDefinition> define_transformer(const Architecture& model, const Mesh& mesh,
                                                const LossConfig& loss) {
  const Share tensor = mesh.tensor().share();
  const Share expert = mesh.expert().share();
  const std::vector<LayerSpec> specs = layer_specs(model, tensor, expert);
  const RotaryTables rotary = RotaryTables::for_training(model, mesh.device());
  std::vector<LayerDefinition> layers;
  const auto add = [&](const auto& build) { layers.push_back({specs[layers.size()], build}); };
  add([=](const LayerContext& context) {
    return std::make_unique<Embedding>(model, embedding_spec(model, tensor), context);
  });
  for (int64_t i = 0; i < model.layers; ++i) {
    add([=, has_backward = specs[layers.size()].has_backward](const LayerContext& context) {
      BlockSpec spec = block_spec(model, i, tensor, expert);
      if (auto* const moe = std::get_if<MoESpec>(&spec.mlp)) moe->has_backward = has_backward;
      return std::make_unique<Block>(model, spec, rotary, context);
    });
  }
  add([=](const LayerContext& context) {
    return std::make_unique<HeadLayer>(model, head_spec(model, tensor), loss, context);
  });
  return layers;
}

}  // namespace braid
