#include "runtime/model/transformer.h"

#include "kernels/embedding.h"
#include "parallel/tensor/vocabulary.h"
#include "runtime/model/block.h"
#include "utils/autograd.h"

namespace braid {
namespace {

class EmbeddingLayer final : public Layer {
 public:
  EmbeddingLayer(const Architecture& model, const EmbeddingSpec& spec, const LayerContext& context)
      : tokens_(spec.tokens, context),
        positions_(spec.positions ? &context.parameters.declare(*spec.positions) : nullptr),
        all_positions_{0, model.sequence_length},
        dropout_(model.dropout, context.seed, "embedding"),
        kernels_(context.kernels) {}

  at::Tensor forward(const at::Tensor& input, const Batch& batch) override {
    const at::Tensor sum = tokens_.forward(batch.tokens);
    if (positions_ != nullptr) {
      sum.add_(embedding_forward(positions_->weight(), all_positions_, batch.positions));
    }
    const Dropout mask = dropout_.mask(batch);
    return attach_backward(input, apply_dropout(kernels_, sum, mask),
                           [this, batch, mask](const at::Tensor& gradient) {
                             backward(apply_dropout(kernels_, gradient.contiguous(), mask), batch);
                             return at::Tensor();
                           });
  }

 private:
  void backward(const at::Tensor& gradient, const Batch& batch) const {
    tokens_.backward(gradient, batch.tokens);
    if (positions_ == nullptr) return;
    add_embedding_gradient(kernels_, positions_->gradient(), all_positions_, batch.positions,
                           gradient);
    positions_->finish_use();
  }

  VocabularyEmbedding tokens_;
  const Parameter* positions_;
  Interval all_positions_;
  DropoutSite dropout_;
  Kernels kernels_;
};

// Its loss must be the root of backward: the gradients are taken in forward, for a root gradient
// of 1.
class HeadLayer final : public Layer {
 public:
  HeadLayer(const Architecture& model, const HeadSpec& spec, const LayerContext& context)
      : norm_(spec.norm, model.norm_eps, context), loss_(spec.output, context) {}

  at::Tensor forward(const at::Tensor& input, const Batch& batch) override {
    Norm::Saved saved;
    const VocabularyLoss::Result result =
        loss_.run(norm_.forward(input.variable_data(), saved), batch);
    return attach_backward(input, result.loss, [this, result, saved](const at::Tensor& /*one*/) {
      return norm_.backward(result.input_gradient, {}, saved);
    });
  }

 private:
  Norm norm_;
  VocabularyLoss loss_;
};

}  // namespace

std::vector<LayerDefinition> define_transformer(const Architecture& model, const Mesh& mesh) {
  const Share tensor = mesh.tensor().share();
  const std::vector<LayerSpec> specs = layer_specs(model, tensor);
  const at::Tensor rotary = model.rope_theta ? rotary_table(model.sequence_length, model.head_dim,
                                                            *model.rope_theta, mesh.device())
                                             : at::Tensor();
  std::vector<LayerDefinition> layers;
  layers.push_back({specs.front(), [=](const LayerContext& context) {
                      return std::make_unique<EmbeddingLayer>(model, embedding_spec(model, tensor),
                                                              context);
                    }});
  for (int64_t i = 0; i < model.layers; ++i) {
    layers.push_back({specs[i + 1], [=](const LayerContext& context) {
                        return std::make_unique<Block>(model, block_spec(model, i, tensor), rotary,
                                                       context);
                      }});
  }
  layers.push_back({specs.back(), [=](const LayerContext& context) {
                      return std::make_unique<HeadLayer>(model, head_spec(model, tensor), context);
                    }});
  return layers;
}

}  // namespace braid
