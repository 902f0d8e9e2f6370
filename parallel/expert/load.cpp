#include "parallel/expert/load.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>

namespace braid {

std::unique_ptr<ExpertLoad> ExpertLoad::of(const std::vector<LayerDefinition>& model,
                                           at::Device device) {
  auto load = std::make_unique<ExpertLoad>();
  int64_t experts = 0;
  for (const LayerDefinition& layer : model) {
    if (layer.spec.experts > 0) load->indices_.emplace(layer.spec.name, std::ssize(load->indices_));
    experts = std::max(experts, layer.spec.experts);
    if (!layer.spec.routing_bias) continue;
    load->indices_of_biases_[layer.spec.routing_bias->name] = load->indices_.at(layer.spec.name);
    load->bias_rate_ = layer.spec.routing_bias_rate;
  }
  if (experts == 0) return nullptr;
  load->rows_ =
      at::zeros({std::ssize(load->indices_), experts + 1}, at::device(device).dtype(at::kDouble));
  return load;
}

void ExpertLoad::add(const std::string& layer, const at::Tensor& tokens,
                     const at::Tensor& balance_loss) const {
  const at::Tensor row = rows_[indices_.at(layer)];
  row.narrow(0, 0, tokens.numel()).add_(tokens);
  row[-1].add_(balance_loss);
}

at::Tensor ExpertLoad::summed_over(const Communicator& ranks) const {
  at::Tensor sums = at::empty_like(rows_);
  ranks.all_reduce(sums, rows_).wait();
  return sums;
}

void ExpertLoad::move_biases(const ParameterSet& parameters, const at::Tensor& applied,
                             const Communicator& ranks) const {
  if (bias_rate_ == 0) return;
  const at::Tensor tokens = summed_over(ranks).slice(1, 0, -1);
  const at::Tensor shortfalls = tokens.sum(1, /*keepdim=*/true).sub(tokens, tokens.size(1));
  const at::Tensor moves = shortfalls.sign().mul_(applied).mul_(bias_rate_).to(at::kFloat);
  for (const Parameter& bias : parameters.buffers())
    bias.weight().add_(moves[indices_of_biases_.at(bias.placement().name)]);
}

}  // namespace braid
